"""The controller's flags, and ib-kubernetes' variables for UFM."""

import re
import ssl
from collections.abc import Mapping
from typing import Literal

import msgspec

from verbena.fabric.guids import GuidSet, parse_guid
from verbena.findings import Finding, InputError
from verbena.subnet import ufm

_FIRST, _LAST = "02:00:00:00:00:00:00:00", "02:ff:ff:ff:ff:ff:ff:ff"  # ib-kubernetes' defaults


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    namespace: str
    backend: Literal["none", "ufm", "opensm"]
    ufm: ufm.Settings | None
    absent_writers: int
    guid_range: GuidSet | None
    quarantine_seconds: float
    resync_seconds: float
    lease_seconds: int
    policy_file: str | None
    multus_namespace: str
    webhook_address: tuple[str, int]
    webhook_configuration: str
    certificate_days: float
    tls_files: tuple[str, str] | None
    metrics_address: tuple[str, int] | None
    claims: bool = False
    guids: bool = True
    placement: bool = False


def guid_range(first: str | None, last: str | None) -> GuidSet | None:
    if not first and not last:
        return None
    start = _guid("GUID_POOL_RANGE_START (--guid-start)", first or _FIRST)
    end = _guid("GUID_POOL_RANGE_END (--guid-end)", last or _LAST)
    if start > end:
        raise _refusal("GUID range", "It ends before it starts.", "Swap the two ends.")
    return GuidSet([(start, end + 1)])


def ufm_settings(environment: Mapping[str, str], timeout: float, insecure: bool) -> ufm.Settings:
    """No message repeats a value: one of these may hold a password by mistake."""

    def value(name: str) -> str:
        # A Secret made with `echo` ends in a newline.
        return environment.get(f"UFM_{name}", "").strip("\r\n")

    if not value("TOKEN") and not (value("USERNAME") and value("PASSWORD")):
        fix = "Set UFM_USERNAME and UFM_PASSWORD, or UFM_TOKEN."
        raise _refusal("UFM", "There are no credentials.", fix)
    if not re.fullmatch(r"[!-~]*", value("TOKEN")):
        raise _refusal("UFM_TOKEN", "It has spaces or non-ASCII letters.", "Copy it again.")
    host = value("ADDRESS").strip().strip("[]")
    if not re.fullmatch(r"[A-Za-z0-9._-]+|([0-9a-fA-F.]*:){2,7}[0-9a-fA-F.]*", host):
        fix = "Give a host name or address alone; UFM_HTTP_SCHEMA and UFM_PORT hold the rest."
        raise _refusal("UFM_ADDRESS", "It is missing, or is not a host.", fix)
    scheme = value("HTTP_SCHEMA").strip().lower() or "https"
    if scheme not in ("http", "https"):
        raise _refusal("UFM_HTTP_SCHEMA", "It is neither https nor http.", "Leave it out.")
    port = value("PORT").strip() or ("443" if scheme == "https" else "80")
    if not re.fullmatch("[0-9]{1,5}", port) or not 0 < int(port) < 65536:
        raise _refusal("UFM_PORT", "It is not a port.", "Give a number from 1 to 65535.")
    return ufm.Settings(
        url=f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}",
        username=value("USERNAME"),
        password=value("PASSWORD"),
        token=value("TOKEN"),
        tls=_tls(value("CERTIFICATE").strip(), insecure),
        timeout=timeout,
    )


def _tls(certificate: str, insecure: bool) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cadata=certificate or None)
    except (ssl.SSLError, ValueError, TypeError):
        fix = "Give the certificate's text, from -----BEGIN CERTIFICATE----- on, not a file's name."
        raise _refusal("UFM_CERTIFICATE", "It is not a PEM certificate.", fix) from None
    # UFM's own certificate may be given in place of its issuer's.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if insecure:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _guid(name: str, text: str) -> int:
    if guid := parse_guid(text):
        return guid
    fix = f"Write eight bytes that are neither all zeros nor all ones, such as {_FIRST}."
    raise _refusal(name, f"{text[:40]!r} is not a usable GUID.", fix)


def _refusal(subject: str, message: str, fix: str) -> InputError:
    return InputError(Finding("usage", "error", subject, message, fix))
