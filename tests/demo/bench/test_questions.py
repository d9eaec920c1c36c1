from demo.bench.questions import TARGET, measure


async def test_the_question_set_meets_its_target_with_no_key():
    figures = await measure(environ={})
    assert figures.questions >= 60
    assert figures.score >= TARGET, figures.misses
    assert figures.model_calls == 0
    # Saying nothing is a miss. Answering about something else is a fault.
    assert [m for m in figures.misses if m.shape in ("answered_with_path", "unknown_service")] == []
