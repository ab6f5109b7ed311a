import time

from evergrow.utils.reporting import Progress


def test_a_log_gets_an_occasional_line_with_the_time_left(monkeypatch, capsys):
    now = 0
    monkeypatch.setattr(time, "monotonic", lambda: now)
    with Progress(shown=True).stage("Training", 100) as advance:
        for _ in range(4):
            now += 10
            advance(10)
    output = capsys.readouterr()
    assert output.out == ""
    assert output.err == "Training: 10/100 images, 0:01:30 left\nTraining: 30/100 images, 0:01:10 left\n"
