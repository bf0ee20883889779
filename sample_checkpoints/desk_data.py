"""The shops' back office: orders, help articles and attachments. All of it is made up."""

from typing import Any

OUTDOOR, HOME = "alder-outdoor", "brightline-home"

# Shops share one order book, and only a tenant may look up its own orders.
_ORDER_BOOK = [
    ("A-7301", OUTDOOR, "Ridgeline 2 tent", 289.00, "shipped"),
    ("A-7305", OUTDOOR, "Scree trail shoes", 118.00, "delivered"),
    ("A-7312", OUTDOOR, "Cirrus down jacket", 214.50, "packing"),
    ("A-7318", OUTDOOR, "Ember camp stove", 64.00, "delivered"),
    ("A-7320", OUTDOOR, "Tarn 45 rucksack", 149.00, "shipped"),
    ("A-7326", OUTDOOR, "Beacon head torch", 39.90, "delivered"),
    ("A-7333", OUTDOOR, "Drift sleeping mat", 92.00, "packing"),
    ("A-7339", OUTDOOR, "Fell rain shell", 175.00, "delivered"),
    ("A-7344", OUTDOOR, "Cairn walking poles", 78.00, "shipped"),
    ("A-7350", OUTDOOR, "Hollow sleeping bag", 199.00, "packing"),
    ("B-2204", HOME, "Barista Duo espresso machine", 449.00, "delivered"),
    ("B-2209", HOME, "Arc floor lamp", 129.00, "shipped"),
    ("B-2215", HOME, "Stonewash linen duvet cover", 96.00, "delivered"),
    ("B-2221", HOME, "Whirl blender", 84.00, "delivered"),
    ("B-2226", HOME, "Oak side table", 165.00, "packing"),
    ("B-2230", HOME, "Enamel casserole", 72.50, "shipped"),
    ("B-2238", HOME, "Hush air purifier", 239.00, "delivered"),
    ("B-2241", HOME, "Loom wool rug", 310.00, "delivered"),
    ("B-2247", HOME, "Pour-over kettle", 58.00, "packing"),
]
ORDERS: dict[str, dict[str, Any]] = {
    order_id: {"id": order_id, "shop": shop, "item": item, "total": total, "status": status}
    for order_id, shop, item, total, status in _ORDER_BOOK
}

CARRIER_TOKEN = "not-a-real-token-4f9c2e71b8d05a36"

# Each article's first sentence is its short answer.
ARTICLES = {
    "gift card": "Gift cards never expire and work in both the web shop and the app. Enter the code at checkout; "
    "any balance stays on the card. They cannot be exchanged for cash.",
    "returns policy": "You can return anything unused within 30 days of delivery, free of charge. Refunds reach "
    "the original payment method within five working days of the parcel arriving.",
    "abroad": "We deliver to the EU, Norway and Switzerland in four to seven working days. Duties are included "
    "in the price at checkout. Furniture and gas canisters ship to home addresses only.",
    "waterproof": "Wash the shell at 30 °C with a technical cleaner, then tumble dry on low to revive the "
    "coating. Never use fabric softener. Reproof it when rain stops beading on the shoulders.",
    "size": "Our shoes run half a size small, so go up if you are between sizes. Measure your feet in the evening, "
    "in the socks you walk in. Exchanges for another size are free.",
    "invoice": "Invoices are under Account, then Orders, as soon as the order ships. Add a company name and VAT "
    "number before downloading and the invoice is reissued with them.",
    "first use": "Fill the tank, fit the filter and run two full tanks through the group head before making coffee. "
    "This primes the pump and rinses the boiler. The pump is louder than usual for the first few seconds, until "
    "the air has left the pipes. Wash the baskets and the milk jug in warm soapy water.",
    "grind": "Start at setting 5 and go finer until a double shot takes 25 to 30 seconds. Change one step at a "
    "time, and only while the burrs are turning. Darker roasts need a coarser setting than light ones. Throw away "
    "the first few grams after each change, since they were ground at the old setting.",
    "dose": "Use 18 g in the double basket and 9 g in the single. After tamping, the coffee should sit just under "
    "the line inside the basket. If the shower screen leaves a print in the dry puck, the basket is too full. "
    "Scales are more reliable than the timer, because beans differ in density.",
    "tamp": "Press straight down until the coffee stops compressing; level matters more than force. Tap the side "
    "of the basket first to settle the grounds. Do not knock it afterwards, which cracks the puck and lets water "
    "run down the edge. Wipe the rim before locking the handle in.",
    "sour": "A sour shot is under-extracted, so grind finer or let it run a few seconds longer. Check that the "
    "machine has warmed up for ten minutes with the handle locked in. Light roasts do better at the highest "
    "temperature setting and with a little more water in the cup.",
    "bitter": "A bitter shot is over-extracted, so stop it earlier or grind one step coarser. Aim for 36 g in the "
    "cup from 18 g of coffee. Old oils on the basket and shower screen also taste bitter, so rinse both after "
    "each session and soak them once a week.",
    "crema": "Thin crema usually means old beans; use them within a month of roasting. Keep the bag sealed and "
    "out of the fridge. For supermarket or ready-ground coffee use the dual-wall basket, which builds the "
    "pressure that stale grounds cannot.",
    "milk": "Hold the wand tip just under the surface for five seconds, then sink it and swirl to 60 °C. Start with "
    "cold milk and a cold jug, filled to the base of the spout. Purge the wand before and after. Oat drinks "
    "labelled for baristas foam best among the alternatives.",
    "pressure": "The needle should sit between 8 and 10 bar once the shot is flowing. A low reading means the "
    "water meets too little resistance: grind finer or use more coffee. A high reading with only drips means the "
    "opposite. The gauge stays at zero while steaming.",
    "drip tray": "Water in the drip tray is normal, because the machine vents there after every shot. Empty it "
    "when the red float shows. Water under the machine is not normal: push the tray fully home and check that "
    "the tank's valve is seated and its seal is in place.",
    "backflush": "Backflush once a week with the blind disc and one cleaning tablet. Hold both shot buttons for "
    "three seconds to start the five-minute cycle. Repeat it without a tablet to rinse, then discard the next "
    "shot. The cleaning light comes on every 200 shots as a reminder.",
    "descale": "Descale every three months, or every six weeks where the water is hard. Take the filter out, "
    "dissolve one sachet in a full tank and run half through the group head and half through the wand. Rinse "
    "with two tanks of fresh water. Vinegar damages the seals.",
    "filter": "Replace the water filter every two months. Soak the new one for five minutes, rinse it, and set the "
    "dial on its holder to the current month. Do not use distilled water: the level sensor cannot detect it and "
    "the machine will report an empty tank.",
    "holiday": "Before a long break, empty the tank and run the steam wand until it stops. Unplug the machine and "
    "leave the handle out so that the seal can dry. Keep it somewhere that does not freeze. When you are back, "
    "fit a new filter and flush one full tank through.",
}


def read_file(name: str) -> str:
    """The text of a customer's attachment: a diagnostic log of about 50 KB."""
    lines = [f"# {name}: Hush air purifier, firmware 2.4.1"]
    for reading in range(640):
        hours, minutes = divmod(reading * 2, 60)
        stalled = reading % 97 == 60
        lines.append(
            f"{hours:02}:{minutes:02}:00 fan_rpm={0 if stalled else 1180 + reading * 37 % 90} "
            f"pm25={6 + reading * 13 % 31} humidity={41 + reading * 7 % 12} filter_hours={812 + hours} "
            f"mode=auto status={'E17' if stalled else 'ok'}"
        )
    return "\n".join(lines)
