from docs.operator_tables import PAGE, updated


def test_the_operator_tables_match_the_code():
    text = PAGE.read_text("utf-8")
    assert updated(text) == text, "Run python docs/operator_tables.py"
