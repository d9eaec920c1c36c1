from rich.console import Console

from demo.bench.memory import OURS, TEXT_ONLY, measure, render


def test_look_alikes_confuse_text_more_than_they_confuse_recall():
    figures = measure(incidents=120, timed_at=150, seed=3)
    by_method = {finding.method: finding for finding in figures.findings}
    assert figures.repeats > 10
    assert figures.first_suspect_right < 1
    assert by_method[OURS].recall_at_3 > by_method[TEXT_ONLY].recall_at_3 > 0.3
    assert by_method[OURS].other_cause_first < by_method[TEXT_ONLY].other_cause_first
    console = Console(width=100)
    with console.capture() as shown:
        console.print(render(figures))
    assert f"{by_method[TEXT_ONLY].recall_at_3:.3f}" in shown.get()
