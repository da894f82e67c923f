"""The form in which rows are compared: a list of dicts, in an order that no engine affects."""


def sorted_rows(arrow_table):
    return sorted(arrow_table.to_pylist(), key=repr)
