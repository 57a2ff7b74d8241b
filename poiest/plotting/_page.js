// Links the list to the pins, and keeps pins from covering each other.
(map, pins) => {
  const rows = [...document.querySelectorAll(".poiest-panel ol button")];
  const MOST_SPREAD = 50;

  // Each pin takes the nearest free spot on a spiral around its place.
  const spread = () => {
    const taken = [];
    for (const pin of pins.slice(0, MOST_SPREAD)) {
      const [leader, badge] = pin.getElement().children;
      const place = map.latLngToLayerPoint(pin.getLatLng());
      const half = L.point(badge.offsetWidth, badge.offsetHeight).divideBy(2);
      for (let step = 0; ; step++) {
        const [length, angle] = [step && 20 + 4 * Math.sqrt(step), 2.4 * step];
        const shift = L.point(Math.cos(angle), Math.sin(angle)).multiplyBy(length);
        const box = L.bounds(place.add(shift).subtract(half), place.add(shift).add(half));
        if (taken.some(other => other.intersects(box))) continue;
        taken.push(box);
        Object.assign(badge.style, { left: shift.x + "px", top: shift.y + "px" });
        Object.assign(leader.style, { width: length + "px", rotate: angle + "rad" });
        leader.hidden = !step;
        break;
      }
    }
  };
  const markAway = () => pins.forEach((pin, i) =>
    rows[i].classList.toggle("away", !map.getBounds().contains(pin.getLatLng())));

  rows.forEach((row, i) => {
    row.onmouseenter = row.onfocus = () => pins[i].openTooltip();
    row.onmouseleave = row.onblur = () => pins[i].closeTooltip();
    row.onclick = () => map.setView(pins[i].getLatLng(), Math.max(map.getZoom(), 15));
  });
  map.on("zoomend", spread).on("moveend", markAway);
  spread();
  markAway();
}
