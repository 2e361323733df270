import pickle

import pytest

from mlstan.exceptions import InputError, prefix_errors, raise_input_errors


def catch_input_error(messages):
    with pytest.raises(InputError) as caught:
        raise_input_errors(messages)
    return caught.value


def test_raise_input_errors_reports_duplicate_message_once():
    assert str(catch_input_error(["invalid", "invalid"])) == "invalid"


def test_message_lists_all_errors_if_there_are_thirty():
    error = catch_input_error(f"error {index}" for index in range(30))
    assert str(error).endswith("\n30. error 29")


def test_message_counts_omitted_errors_if_there_are_more_than_thirty():
    messages = [f"error {index}" for index in range(45)]
    error = catch_input_error(messages)
    assert "\n30. error 29\n... and 15 more." in str(error)
    assert pickle.loads(pickle.dumps(error)).problems == messages


def test_prefix_errors_prefixes_every_message():
    with pytest.raises(InputError) as caught, prefix_errors("Learner 'A'"):
        raise_input_errors(["first", "second"])
    assert caught.value.problems == ["Learner 'A': first", "Learner 'A': second"]
