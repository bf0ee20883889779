"""The conversations that record.py plays, in the order they began."""

from dataclasses import dataclass, field
from typing import Any

from desk_data import HOME, OUTDOOR


@dataclass(frozen=True)
class Approve:
    """A supervisor approves the pending refund."""


@dataclass(frozen=True)
class Edit:
    """The customer edits their previous message, which forks the thread."""

    text: str


Turn = str | Approve | Edit


@dataclass(frozen=True)
class Ticket:
    number: int
    customer: str
    channel: str
    tenant_id: str | None
    turns: list[Turn]
    extra: dict[str, Any] = field(default_factory=dict)

    @property
    def thread_id(self) -> str:
        return f"ticket-{self.number}"

    @property
    def fields(self) -> dict[str, Any]:
        """What the channel's handler sends with every message."""
        tenant = {"tenant_id": self.tenant_id} if self.tenant_id else {}
        return {**tenant, "customer_name": self.customer, **self.extra}


ESPRESSO_QUESTIONS: list[Turn] = [
    "My Barista Duo came today. Anything I should do before first use?",
    "Done. Which grind setting should I start on?",
    "And what dose goes in the big basket?",
    "How hard am I supposed to tamp?",
    "First shot is in. It's really sour.",
    "Now I've overshot and it tastes bitter.",
    "Much better, but there's hardly any crema.",
    "On to flat whites. How do I get the milk silky?",
    "Where should the pressure needle be?",
    "There's a lot of water in the drip tray. Is it leaking?",
    "The manual mentions a backflush. What's that?",
    "Do I have to descale it as well?",
    "How long does the filter in the tank last?",
    "Last one: we're going on holiday for a month. Can I just leave it?",
]

# fmt: off
TICKETS = [
    Ticket(1021, "Maya Lindqvist", "web", OUTDOOR,
           ["Hi, has order A-7301 gone out yet?", "Great, when will it arrive?", "Perfect, thanks."]),
    Ticket(1022, "Tomás Ferreira", "web", HOME, ["Does a gift card expire? I just found one from last year."]),
    Ticket(1023, "Priya Raman", "chat", OUTDOOR,
           ["The shoes from A-7305 pinch at the toes.", "Should I have gone up a size?", "OK, I'll return them."]),
    Ticket(1024, "Jonas Weber", "chat", HOME,
           ["My lamp still isn't here.", "It's B-2209.", "Can you track it for me?"]),
    Ticket(1025, "Aiko Tanaka", "web", OUTDOOR, ["Can you track A-7320 and A-7344? I leave on Saturday.", "Cheers!"]),
    Ticket(1026, "Samir Haddad", "web", HOME,
           ["I'm writing about the blender, order B-2221.", "It stopped working after three weeks.", "Thank you."]),
    Ticket(1027, "Grace Okafor", "chat", OUTDOOR, ["Do you ship abroad? My brother lives in Oslo.", "Thanks!"]),
    Ticket(1028, "Luca Moretti", "web", HOME,
           ["The duvet cover in B-2215 came with a torn seam.", "I'd like a refund, please.", Approve(), "Thanks."]),
    Ticket(1029, "Hannah Byrne", "web", OUTDOOR, ["How do I wash my jacket so that it stays waterproof?"]),
    Ticket(1030, "Noor Rahimi", "chat", HOME, ESPRESSO_QUESTIONS),
    Ticket(1031, "Erik Dahl", "web", OUTDOOR,
           ["What's happening with B-2226?", "Sorry, wrong shop! I meant A-7333.", "When should it arrive?"]),
    Ticket(1032, "Chloé Martin", "chat", HOME, ["Where do I get an invoice with my company's name on it?", "Perfect."]),
    Ticket(1033, "Daniel Kim", "web", OUTDOOR,
           ["I ordered a sleeping bag this morning, A-7350.", "I typed my old address by mistake.",
            "It's daniel.kim@example.com", "Please send it to 14 Harbour Row, Leith."]),
    Ticket(1034, "Fatima Zahra", "web", HOME, ["Any news on B-2247? It's a birthday present.", "Will it arrive soon?"]),
    Ticket(1035, "Oliver Grant", "chat", OUTDOOR,
           ["A question about my stove, A-7318.", "I want to send it back.", Edit("Is it still under warranty?"),
            "A replacement is fine, thanks."]),
    Ticket(1036, "Inês Costa", "web", HOME,
           ["My air purifier from B-2238 keeps cutting out.", "I exported its log, see hush-diagnostics.log",
            "Thanks, I'll clean the fan and see."]),
    Ticket(1037, "Marek Nowak", "web", OUTDOOR, ["What's your returns policy?", "Then I'd like to return A-7326."]),
    Ticket(1038, "Sofia Petrova", "email", None, ["Hello, could you tell me the status of order B-2230? Sofia"]),
    Ticket(1039, "Ben Adeyemi", "chat", OUTDOOR, ["Can I talk to a person about a group order for our club?"]),
    Ticket(1040, "Yara Nasser", "web", HOME,
           ["The rug from B-2241 is the wrong colour for our room.", "It weighs 20 kg. Could someone collect it?",
            "Friday works, thanks."]),
    Ticket(1041, "Tomás Ferreira", "web", HOME, ["Me again. Has B-2226 shipped?", "No rush, thank you."]),
    Ticket(1042, "Elena Rossi", "members-app", OUTDOOR,
           ["Hi! Where is my jacket, order A-7312?", "I need it by Friday. Can you make it express?"],
           {"customer_tier": "gold"}),
    Ticket(1043, "Callum Reid", "chat", OUTDOOR,
           ["The zip on my rain shell has split.", "Order A-7339.", "Does the warranty cover that?"]),
    Ticket(1044, "Mei Chen", "web", HOME, ["When will B-2230 arrive? I'm out on Thursday.", "That's perfect."]),
    Ticket(1045, "Arjun Mehta", "members-app", HOME, ["Is next-day delivery possible for B-2226?"],
           {"customer_tier": "silver"}),
    Ticket(1046, "Freya Holm", "web", OUTDOOR, ["Can I use a gift card in the app?", "And do you deliver abroad?"]),
    Ticket(1047, "Patrick Doyle", "email", None,
           ["Good morning. I haven't had a dispatch email for my walking poles.", "The number is A-7344."]),
    Ticket(1048, "Lena Fischer", "chat", HOME, ["How often should I descale the espresso machine?", "Thanks a lot."]),
    Ticket(1049, "Maya Lindqvist", "web", OUTDOOR, ["The tent is great. Is my other order, A-7333, on its way?"]),
    Ticket(1050, "Kwame Mensah", "members-app", OUTDOOR,
           ["Could you check on A-7350?", "When would it arrive?", "That's after my trip. Anything faster?"],
           {"customer_tier": "gold"}),
    Ticket(1051, "Ana Popescu", "web", HOME, ["I changed my mind about something.", "Please return B-2221."]),
    Ticket(1052, "Hugo Lambert", "chat", OUTDOOR, ["Could you track A-7301?", "Where can I find the invoice?"]),
    Ticket(1053, "Zoë Walker", "web", HOME,
           ["The espresso machine from B-2204 came with a cracked tank.", "I'd rather have a refund than a repair."]),
]

# The day after the fixed agent went live. The email handler was overlooked, and still sends no tenant.
TICKETS_AFTER_RELEASE = [
    Ticket(1054, "Ravi Nair", "members-app", OUTDOOR, ["Can A-7333 go by express?"], {"customer_tier": "gold"}),
    Ticket(1055, "Ida Berg", "web", HOME, ["Has B-2209 been sent?"]),
    Ticket(1056, "Mateo Silva", "members-app", HOME, ["Can B-2247 come any faster?"], {"customer_tier": "silver"}),
    Ticket(1057, "Amira Saleh", "email", None, ["Dear team, what is the status of order B-2241? Amira"]),
    Ticket(1058, "Finn Larsen", "chat", OUTDOOR, ["Could you look up A-7320?"]),
    Ticket(1059, "Nina Kovac", "members-app", OUTDOOR, ["Next-day for A-7312, please."], {"customer_tier": "silver"}),
    Ticket(1060, "Owen Price", "web", OUTDOOR, ["What is the status of A-7344?"]),
    Ticket(1061, "Lucie Moreau", "members-app", HOME, ["I'd like express for B-2226."], {"customer_tier": "gold"}),
]
# fmt: on
