"""Finds and reads the charts of a board, in Chromium."""

from playwright.sync_api import expect


def card(page, panel):
    return page.locator(f'.chart-card[data-panel="{panel}"]')


def drawn(page, panel):
    """The panel's card, once it is on screen and Plotly has drawn it."""
    card(page, panel).scroll_into_view_if_needed()
    expect(card(page, panel)).to_have_attribute("data-drawn", "")
    return card(page, panel)


def settled(page):
    """Wait until no board is asking for anything."""
    expect(page.locator('[data-board][aria-busy="false"]').first).to_be_attached()
    expect(page.locator('[data-board][aria-busy="true"]')).to_have_count(0)


def traces(card):
    """What Plotly was given."""
    return card.locator(".chart-figure").evaluate("figure => figure.data")


def point_in(card, across, down=0.5):
    """Page coordinates in the plotting area, from shares of its width and height."""
    box = card.locator(".chart-area").bounding_box()
    return box["x"] + across * box["width"], box["y"] + down * box["height"]
