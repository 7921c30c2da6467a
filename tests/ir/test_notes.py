from dsh_resume.ir import Note, Report, Tally

LOST = Tally("lost", "loss", "One is lost ({which}).", "{n} are lost ({which}).")


def test_one_event_gets_the_singular_and_its_example_stays_text():
    report = Report()
    report.count(LOST, "{n}")
    assert report.notes == (Note("lost", "One is lost ({n}).", "loss"),)


def test_many_events_make_one_note_with_a_few_examples():
    report = Report()
    for number in range(1200):
        report.count(LOST, str(number))
    assert report.notes == (Note("lost", "1,200 are lost (0, 1, 2, 3, 4, …).", "loss", 1200),)


def test_a_repeated_note_counts_once_and_a_count_of_zero_not_at_all():
    report = Report([Note("a", "A")])
    report.add(Note("a", "A"))
    report.count(LOST, n=0)
    assert report.notes == (Note("a", "A"),)


def test_a_counted_note_has_its_examples_and_first_line_as_data():
    report, lost = Report(), Tally("lost", "loss", "One is lost.", "{n} are lost.")
    report.count(lost, "a.jsonl line 7", line=7)
    report.count(lost, "a.jsonl line 9", line=9)
    assert report.notes[0].data == {"which": ["a.jsonl line 7", "a.jsonl line 9"], "line": 7}
