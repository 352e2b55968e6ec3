"""Groups of horizontal bars, as an SVG."""

BLUE, GREY, DARK_GREY, PALE = "#0969da", "#9aa4af", "#57606a", "#d8dee4"
_WIDTH, _RIGHT, _TOP = 720, 70, 76
_BAR, _GAP = 20, 18


def bar_chart(title, series, groups, *, left=110, digits=0):
    """`series` maps a key to a label and a colour, and each of `groups` maps keys to figures.

    `left` is the width for the groups' names, and `digits` the decimals of a figure.
    """
    return "".join(f"{line}\n" for line in _lines(title, series, groups, left, digits))


def _lines(title, series, groups, left, digits):
    most = max(1, *(value for each in groups.values() for value in each.values()))
    scale = (_WIDTH - left - _RIGHT) / most
    height = _TOP + sum(len(figures) * _BAR + _GAP for figures in groups.values())
    yield (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        'font-family="Helvetica, Arial, sans-serif" font-size="13" fill="#1f2328">'
    )
    yield _bar(0, 0, _WIDTH, height, "#fff")
    yield _text(16, 28, title, 'font-size="16"')
    x = left
    for label, colour in series.values():
        yield _bar(x, 46, 12, 12, colour) + _text(x + 18, 57, label)
        x += 44 + 7 * len(label)
    y = _TOP
    for name, figures in groups.items():
        yield _text(left - 10, y + len(figures) * _BAR // 2 + 4, name, 'text-anchor="end"')
        for key, (_, colour) in series.items():
            if key in figures:
                width = max(1, figures[key] * scale)
                yield _bar(left, y, width, _BAR - 3, colour)
                yield _text(left + width + 6, y + 13, f"{figures[key]:,.{digits}f}")
                y += _BAR
        y += _GAP
    yield "</svg>"


def _text(x, y, words, style=""):
    return f'<text x="{x:.0f}" y="{y}" {style}>{words}</text>'


def _bar(x, y, width, height, colour):
    return f'<rect x="{x}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'
