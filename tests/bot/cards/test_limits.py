from bot.cards.card import Button, Buttons, Card, Divider, Mention, Section, plain, section
from bot.cards.limits import CardLimits, clip, fit

LIMITS = CardLimits(8, 300, 900, 5, lambda line: len("".join(map(plain, line))))
APPROVE = Buttons((Button("Approve", "approve", "P-1"),))
DECIDER = section("Proposed: turn it off", ("Only ", Mention("ana"), " can decide"))


def test_a_card_that_fits_is_unchanged():
    card = Card((section("one", "two"), DECIDER, APPROVE), "title")
    assert fit(card, LIMITS) == card


def test_a_long_section_is_split_before_anything_is_cut():
    card = Card((section("\n".join(f"line {i}" for i in range(90))),))
    fitted = fit(card, LIMITS)
    assert (str(fitted), len(fitted.blocks)) == (str(card), 3)


def test_the_buttons_and_what_they_decide_outlast_everything_else():
    fitted = fit(Card((*[section(*["x" * 500] * 9)] * 20, DECIDER, APPROVE)), LIMITS)
    assert fitted.blocks[-2:] == (DECIDER, APPROVE)
    assert len(fitted.blocks) == 8
    assert "… 15 more parts" in str(fitted)
    assert sum(LIMITS.size(b.lines) for b in fitted.blocks if isinstance(b, Section)) <= 900


def test_a_long_line_gives_up_its_longest_text_and_keeps_the_rest():
    fitted = fit(Card((section(("x" * 5000, " so ask ", Mention("ana"))),)), LIMITS)
    assert str(fitted).endswith("xx… so ask @ana")


def test_more_groups_of_buttons_than_blocks_keep_every_button():
    fitted = fit(Card((DECIDER, APPROVE) * 12), LIMITS)
    assert (len(fitted.buttons), len(fitted.blocks)) == (12, 4)


def test_clipping_counts_as_the_platform_does():
    assert clip("a&b&c&d", 9, lambda text: len(text.replace("&", "&amp;"))) == "a&b…"
    assert clip("short", 9) == "short"


def test_every_section_between_a_divider_and_its_buttons_stays():
    fix = (section("Proposed: restart it"), section("It loses data", small=True), DECIDER, APPROVE)
    fitted = fit(Card((*[section("x")] * 20, Divider(), *fix)), LIMITS)
    assert fitted.blocks[-4:] == fix
