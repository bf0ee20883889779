// Saves the file once, however often the server sends it, and then tells the server to stop sending it.
export default function ({ data, setTriggerValue }) {
  if (window.savedDownload !== data.id) {
    window.savedDownload = data.id;
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([data.text], { type: "application/octet-stream" }));
    link.download = data.name;
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 600_000);
  }
  setTriggerValue("saved", data.id);
}
