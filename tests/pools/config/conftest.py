import json

import pytest

from verbena.findings import InputError
from verbena.pools.config import load_config


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    """Load texts, or values as JSON, from files named 0, 1 and so on."""
    folder = tmp_path_factory.mktemp("configs")

    def load(*contents, **options):
        paths = [folder / str(number) for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_text(content if isinstance(content, str) else json.dumps(content, indent=1))
        return load_config(paths, **options)

    return load


@pytest.fixture(scope="module")
def refused(load):
    def refused(*contents, **options):
        with pytest.raises(InputError) as error:
            load(*contents, **options)
        return error.value.findings

    return refused
