"""Draws part of a history as SVG: the faults above, and under them each name's holders and tokens."""

import math
from html import escape

from .history import ALONE, QUICK

WIDTH, LEFT, RIGHT, ROW = 1200, 90, 20, 26
_COLOURS = {"rust": "#d9822b", "python": "#3572a5", "node": "#3f9142"}
_FAULT, _ALARM, _GRID = "#d8d2e6", "#d1242f", "#e4e4e4"
_LETTER = 7


class _Canvas:
    def __init__(self, start, end):
        self.start, self.end, self.parts = start, end, []

    def x(self, time):
        share = (min(max(time, self.start), self.end) - self.start) / (self.end - self.start)
        return LEFT + share * (WIDTH - LEFT - RIGHT)

    def shows(self, start, end):
        return start <= self.end and end >= self.start

    def add(self, tag, content="", **attributes):
        pairs = "".join(
            f' {key.replace("_", "-")}="{round(value, 1) if isinstance(value, float) else value}"'
            for key, value in attributes.items()
        )
        self.parts.append(f"<{tag}{pairs}>{content}</{tag}>")

    def text(self, x, y, text, **attributes):
        self.add("text", escape(text), x=x, y=y, **attributes)

    def bar(self, start, end, top, fill, labels=(), ink="white", tip=None):
        """Carries the first of `labels` that fits."""
        left, width = self.x(start), max(self.x(end) - self.x(start), 1)
        title = f"<title>{escape(tip)}</title>" if tip else ""
        self.add("rect", title, x=left, y=top + 3, width=width, height=ROW - 6, fill=fill)
        if label := next((label for label in labels if len(label) * _LETTER + 6 < width), None):
            self.text(left + 4, top + 17, label, fill=ink)

    def mark(self, time, top, shape):
        if self.shows(time, time):
            self.add(
                "path", d=f"M{self.x(time):.1f} {top + 13}{shape}", stroke=_ALARM, stroke_width=2, fill="none"
            )


_CROSS, _CHEVRON = "m-4 -4l8 8m0 -8l-8 8", "m-4 15l4 -6l4 6"


def _is_drawn(name, verdict):
    """The quick lane alone would be tens of thousands of bars."""
    is_named = any(name in violation.text.split() for violation in verdict.violations[:5])
    return is_named or not name.startswith((ALONE, QUICK))


def draw(history, verdict, title, start, end):
    canvas, origin = _Canvas(start, end), min(hold.asked for hold in history.holds.values())
    names = {name: holds for name, holds in history.grants_by_name().items() if _is_drawn(name, verdict)}
    clients = sorted({hold.client for hold in history.holds.values()}, key=lambda name: name[-1])
    rows = ["servers", *clients, "", *sorted(names, reverse=True)]
    tops = {row: 60 + ROW * number for number, row in enumerate(rows)}
    bottom = 60 + ROW * len(rows)

    canvas.text(10, 22, title, font_size=14, font_weight="bold")
    canvas.text(10, 52, "Faults", font_weight="bold")
    canvas.text(10, tops[""] + 20, "Holders", font_weight="bold")
    for row, top in tops.items():
        canvas.text(LEFT - 8, top + 17, row, text_anchor="end")
    step = math.ceil((end - start) / 15)
    for second in range(math.ceil((start - origin) / step) * step, int(end - origin) + 1, step):
        x = canvas.x(origin + second)
        canvas.add("line", x1=x, x2=x, y1=56, y2=bottom + 4, stroke=_GRID)
        canvas.text(x, bottom + 18, f"{second} s", text_anchor="middle")

    _draw_faults(canvas, history, tops)
    for name, holds in names.items():
        for hold in holds:
            _draw_hold(canvas, hold, tops[name])
        for hold in holds:
            if hold.outcome in ("raised", "killed"):
                canvas.mark(hold.valid_until or hold.granted, tops[name], _CROSS)
    for write in history.writes:
        if not write.accepted and history.holds[write.hold].name in names:
            canvas.mark(write.time, tops[history.holds[write.hold].name], _CHEVRON)
    for window in verdict.windows:
        if window.name in names and canvas.shows(window.start, window.start + window.length):
            canvas.bar(window.start, window.start + window.length, tops[window.name], "url(#window)")
    violations = [
        violation for violation in verdict.violations if canvas.shows(violation.time, violation.time)
    ]
    for number, violation in enumerate(violations[:5]):
        x = canvas.x(violation.time)
        canvas.add("line", x1=x, x2=x, y1=56, y2=bottom, stroke=_ALARM, stroke_dasharray="4 3")
        canvas.text(LEFT, bottom + 70 + 16 * number, f"{violation.rule}: {violation.text}", fill=_ALARM)
    _draw_key(canvas, bottom + 28)

    height = bottom + 62 + 16 * len(violations[:5])
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif"'
            ' font-size="11">',
            '<pattern id="window" width="5" height="5" patternUnits="userSpaceOnUse">'
            '<path d="M0 5L5 0" stroke="black"/></pattern>',
            '<rect width="100%" height="100%" fill="white"/>',
            *canvas.parts,
            "</svg>\n",
        ]
    )


def _draw_faults(canvas, history, tops):
    for fault in history.faults:
        if canvas.shows(fault.start, fault.end):
            top = tops[fault.client or "servers"]
            # Most instant faults are followed by a rest, which leaves room for the label.
            canvas.bar(fault.start, max(fault.end, fault.start + 0.05), top, _FAULT)
            if canvas.x(fault.start) + len(fault.kind) * _LETTER < WIDTH:
                canvas.text(canvas.x(fault.start) + 4, top + 17, fault.kind)


def _draw_hold(canvas, hold, top):
    end = hold.valid_until or hold.granted
    if canvas.shows(hold.granted, end):
        token = f"#{str(hold.token)[-8:]}" if hold.token else ""
        colour = _COLOURS[hold.client.partition("-")[0]]
        labels = (f"{hold.client} {token}", token or hold.client)
        canvas.bar(hold.granted, end, top, colour, labels, tip=f"{hold.id} {hold.token or ''}")
        if canvas.x(end) - canvas.x(hold.granted) > 8:
            x = canvas.x(hold.granted)
            canvas.add("line", x1=x, x2=x, y1=top + 3, y2=top + ROW - 3, stroke="white")


def _draw_key(canvas, top):
    x = LEFT
    fills = {
        **{f"valid in {name.title()}": fill for name, fill in _COLOURS.items()},
        "two valid": "url(#window)",
    }
    for text, fill in fills.items():
        canvas.add("rect", x=x, y=top + 7, width=20, height=12, fill=fill)
        canvas.text(x + 25, top + 17, text)
        x += 45 + len(text) * _LETTER
    for text, shape, y in (("lost or killed", _CROSS, 13), ("stale write refused", _CHEVRON, 1)):
        canvas.add("path", d=f"M{x + 10:.0f} {top + y}{shape}", stroke=_ALARM, stroke_width=2, fill="none")
        canvas.text(x + 25, top + 17, text)
        x += 45 + len(text) * _LETTER
    canvas.text(x, top + 17, "#  the token's last 8 digits")


def draw_highlight(history, verdict, title):
    """Ten `ttl` around the first violation, or else from just before the first fault."""
    span = 10 * history.ttl
    if verdict.violations:
        start = verdict.violations[0].time - span * 2 / 3
    else:
        start = min(fault.start for fault in history.faults) - span / 10
    start = max(start, min(hold.asked for hold in history.holds.values()))
    return draw(history, verdict, title, start, start + span)
