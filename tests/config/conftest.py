import pytest

from scheduler.config.load import load_configuration
from scheduler.model.errors import UserError


@pytest.fixture
def load(tmp_path):
    """Load text as the file `berth.yaml`."""

    def load(text, **flags):
        path = tmp_path / "berth.yaml"
        path.write_text(text, encoding="utf-8")
        return load_configuration(path, **flags)

    return load


@pytest.fixture
def refusal(load, tmp_path):
    """The one line with which text is refused, less the name of the file that it starts with."""

    def refusal(text, **flags):
        with pytest.raises(UserError) as caught:
            load(text, **flags)
        source, _, problem = str(caught.value).partition(": ")
        assert source == str(tmp_path / "berth.yaml")
        assert problem.isprintable()
        return problem

    return refusal
