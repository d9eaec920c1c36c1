from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from bot.cards.card import Link
from bot.cards.postmortem import PostmortemDraft, PostmortemSection, markdown, postmortem_cards
from bot.views.metric import metric_chart
from tests.bot.cards.faults import LEAK, ONSET


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text("ab12 _*`[]()<>&#!|~-+=.\\\n", min_size=1).filter(str.strip))
def test_any_text_stays_text_in_the_export(text):
    exported = markdown(PostmortemDraft("T", [PostmortemSection("H", [text], listed=False)]))
    _, inline, _ = MarkdownIt().parse(exported)[6:]
    assert {child.type for child in inline.children} == {"text"}
    assert "".join(child.content for child in inline.children) == " ".join(text.split())


def test_a_long_one_is_spread_over_messages_that_fit():
    lines = [f"event {number} " + "x" * 400 for number in range(100)]
    cards = postmortem_cards(
        PostmortemDraft(
            "T", [PostmortemSection("Timeline", lines), PostmortemSection("Lesson", ["last"])]
        )
    )
    assert max(len(str(card)) for card in cards) < 3000
    text = "\n".join(map(str, cards))
    assert all(words in text for words in ("event 0 ", "event 99 ", "80 more lines", "last"))


@settings(derandomize=True, max_examples=150, deadline=None)
@given(*[st.text("a _*`[]()<>&!\\\n", min_size=1).filter(str.strip)] * 3)
def test_a_link_is_the_only_markup_whatever_its_name_address_and_neighbours(before, name, path):
    line = ("x" + before, Link(name, f"https://chat.example/{path}"), before, Link("b", "data:,x"))
    exported = markdown(PostmortemDraft("T", [PostmortemSection("H", [line], listed=False)]))
    _, inline, _ = MarkdownIt().parse(exported)[6:]
    marked = [child.type for child in inline.children if child.type != "text"]
    assert marked == ["link_open", "link_close"]


def test_a_chart_is_exported_as_one_block_whatever_its_title():
    chart = metric_chart(LEAK, ONSET).model_copy(update={"title": 'Memory"\n```\n# x'})
    exported = markdown(PostmortemDraft("T", [PostmortemSection("Cause", ["a"], chart=chart)]))
    block = MarkdownIt().parse(exported)[-1]
    kind, title, _, line = block.content.splitlines()
    assert (block.info, kind, title.count('"')) == ("mermaid", "xychart-beta", 2)
    assert len(line.split(",")) == len(LEAK.series.v)
