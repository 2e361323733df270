"""A live result, fit or ranking keeps working after it has been pickled."""

import pickle
import subprocess
import sys

import pandas as pd
import pytest

NEW_ROWS = pd.DataFrame({"x": [-1.0, 2.0], "y": [0.0, 1.0], "s": 1.0})


@pytest.mark.parametrize("command", ["select", "fit", "exhaustive"])
def test_unpickled_posterior_equals_original_before_and_after_sampling(study, names, command):
    arguments = [names[:2]] if command == "fit" else []
    original = getattr(study, command)(*arguments, draws=2000, progress=False)
    unsampled_pickle = pickle.dumps(original)
    expected_summary = original.summary()
    expected_prediction = original.predict(NEW_ROWS).summary()
    for content in (unsampled_pickle, pickle.dumps(original)):
        restored = pickle.loads(content)
        assert repr(restored) == repr(original)
        pd.testing.assert_frame_equal(restored.summary(), expected_summary)
        pd.testing.assert_frame_equal(restored.predict(NEW_ROWS).summary(), expected_prediction)


def test_unpickled_result_compares_in_another_process(study):
    result = study.select(draws=2000, progress=False)
    code = (
        "import pickle, sys\n"
        "result = pickle.load(sys.stdin.buffer)\n"
        "pickle.dump((result.compare(sd=0.5), result.predict()), sys.stdout.buffer)"
    )
    output = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(result))
    comparison, prediction = pickle.loads(output)
    expected = result.compare(sd=0.5)
    pd.testing.assert_frame_equal(comparison.scores, expected.scores)
    pd.testing.assert_frame_equal(comparison.estimates, expected.estimates)
    pd.testing.assert_frame_equal(prediction.summary(), result.predict().summary())
