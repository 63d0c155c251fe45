import errno

import pytest

from verbena.linux import ddp


@pytest.mark.parametrize(
    ("script", "profile"),
    [
        ("""echo '{"DDPInventory": {"DDPpackage": {"name": "GTP on '$5'"}}}'""", "GTP on 0:1"),
        ("""echo '{"DDPInventory": {"error": "2"}}'""", None),
        ("echo not JSON", None),
        ("exit 1", None),
        (None, None),
    ],
)
def test_ddptool_answers_where_devlink_cannot(tmp_path, monkeypatch, script, profile):
    def refuse(protocol):
        raise OSError(errno.EPROTONOSUPPORT, "no generic netlink")

    monkeypatch.setattr(ddp.Netlink, "open", refuse)
    monkeypatch.setenv("PATH", str(tmp_path))
    if script:
        (tmp_path / "ddptool").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "ddptool").chmod(0o755)
    assert ddp.running_profile("0:1") == profile
