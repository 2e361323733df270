"""Build learners from fragments of Stan code, without running stanc."""

import re
from typing import NamedTuple

from mlstan.learners.base import ResolvedLearner
from mlstan.stan.analysis import ProgramAnalysis
from mlstan.stan.parser import parse_program

DATA = {
    "N": 3, "y": [0.1, 0.2, 0.4], "x": [1, 2, 4], "z": [0.5, -1, 2], "r": [1, 0, 1],
    "group": [1, 1, 2], "J": 2, "M": 4, "m": [0.5, 1], "s": 2, "w": 0.5, "on": 1, "off": 0,
    "W": [[0, 1], [1, 0]], "estimate": 0.3, "y_max": 0.4,
}  # fmt: skip
DATA_TYPES = (
    dict.fromkeys(["N", "J", "M", "on", "off"], "int")
    | dict.fromkeys(["s", "w", "estimate", "y_max"], "real")
    | dict.fromkeys(["y", "x", "z"], "vector[N]")
    | dict.fromkeys(["r", "group"], "array[N] int")
    | {"m": "vector[J]", "W": "matrix[J, J]"}
)
PRIOR = "mu ~ normal(0, 1);"
LIKELIHOOD = "y ~ normal(mu, 1);"


class Program(NamedTuple):
    """The blocks of a program for `DATA`, and the `observed` of its learner."""

    model: str
    parameters: str = "real mu;"
    derived: str = ""
    functions: str = ""
    constants: str = ""
    observed: list[str] | None = None

    def format_text(self):
        """Return the program, whose model block is on line 6."""
        # Unused data is omitted, because it would lengthen the compilation.
        words = {"N", "J", *re.findall(r"\w+", " ".join(self[:-1]))}
        data = " ".join(f"{type_} {name};" for name, type_ in DATA_TYPES.items() if name in words)
        return (
            f"functions {{ {self.functions} }}\ndata {{ {data} }}\n"
            f"transformed data {{ {self.constants} }}\nparameters {{ {self.parameters} }}\n"
            f"transformed parameters {{ {self.derived} }}\nmodel {{ {self.model} }}"
        )


def create_learner(name, *blocks, data=frozendict(), **named_blocks):
    """Return a learner of the `Program` with these blocks, and `DATA` overridden by `data`."""
    program = Program(*blocks, **named_blocks)
    analysis = ProgramAnalysis(parse_program(program.format_text(), "model.stan"))
    observed = None if program.observed is None else frozenset(program.observed)
    return ResolvedLearner(name, analysis, DATA | dict(data), observed=observed)
