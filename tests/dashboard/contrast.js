// Every piece of text on the page whose contrast is below WCAG AA.
() => {
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const paint = (colours) => {
    canvas.clearRect(0, 0, 1, 1);
    for (const [colour, alpha] of colours) {
      Object.assign(canvas, { fillStyle: colour, globalAlpha: alpha });
      canvas.fillRect(0, 0, 1, 1);
    }
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((c) => c / 255)
      .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b;
  };
  const faint = new Set();
  const visit = (element, behind, opacity) => {
    const style = getComputedStyle(element);
    if (style.display === "none" || element.disabled || element.matches("style, svg, [aria-disabled=true]")) return;
    opacity *= style.opacity;
    behind = [...behind, [style.backgroundColor, opacity]];
    const own = [...element.childNodes].filter((node) => node.nodeType === 3).map((node) => node.data).join("").trim();
    const hint = !element.value && element.placeholder;
    if ((own || hint) && element.checkVisibility({ opacityProperty: true, visibilityProperty: true })) {
      const ink = hint ? getComputedStyle(element, "::placeholder").color : style.color;
      const [a, b] = [paint(behind), paint([...behind, [ink, opacity]])];
      const ratio = (Math.max(a, b) + 0.05) / (Math.min(a, b) + 0.05);
      const isIcon = style.fontFamily.includes("Material");
      if (ratio < (isIcon || parseFloat(style.fontSize) >= 24 ? 3 : 4.5)) {
        faint.add(`${ratio.toFixed(2)} ${element.localName} ${ink}: ${(own || hint).slice(0, 30)}`);
      }
    }
    for (const child of [...element.children, ...(element.shadowRoot?.children ?? [])]) visit(child, behind, opacity);
  };
  visit(document.body, [["white", 1]], 1);
  return [...faint];
}
