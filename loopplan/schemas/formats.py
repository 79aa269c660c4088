"""The string formats that JSON Schema defines. Every expression here runs in linear time."""

import calendar
import re
from collections.abc import Callable
from ipaddress import IPv4Address, IPv6Address

_DATE = re.compile(r"(\d{4})-(0[1-9]|1[0-2])-(\d\d)", re.ASCII)
_HOUR, _MINUTE = "([01][0-9]|2[0-3])", "([0-5][0-9])"
_TIME = re.compile(rf"{_HOUR}:{_MINUTE}:([0-5][0-9]|60)(?:\.[0-9]++)?(?:[Zz]|([+-]){_HOUR}:{_MINUTE})")
_DURATION = re.compile(
    r"P(?:\d++W|(?!$)(?:\d++Y)?(?:\d++M)?(?:\d++D)?(?:T(?!$)(?:\d++H)?(?:\d++M)?(?:\d++(?:\.\d++)?S)?)?)", re.ASCII
)
_UUID = re.compile(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_LABEL = re.compile(r"(?!-)[A-Za-z0-9\xa1-\U0010ffff-]{1,63}(?<!-)")
_ATOM = r"[A-Za-z0-9!#$%&'*+/=?^_`{|}~\xa1-\U0010ffff-]++"
_MAILBOX = re.compile(rf'{_ATOM}(?:\.{_ATOM})*+|"(?:[ !#-\[\]-~\xa0-\U0010ffff]|\\[ -~])*+"')
_PLAIN = r"A-Za-z0-9._~!$&'()*+,;=\xa0-\U0010ffff\-"
_PERCENT = "%[0-9a-fA-F]{2}"
_REFERENCE = re.compile(
    r"(?:(?P<scheme>[A-Za-z][A-Za-z0-9+.-]*+):|(?![^/?#:]*+:))"
    rf"(?://(?:(?:[{_PLAIN}:]++|{_PERCENT})*+@)?(?:\[(?P<address>[^\]]*+)\]|(?:[{_PLAIN}]++|{_PERCENT})*+)"
    r"(?::[0-9]*+)?(?![^/?#])|(?!//))"
    rf"(?:[{_PLAIN}:@/?]++|{_PERCENT})*+(?:#(?:[{_PLAIN}:@/?]++|{_PERCENT})*+)?"
)
_VARIABLE = rf"(?:[A-Za-z0-9_.]++|{_PERCENT})++(?::[1-9][0-9]{{0,3}}|\*)?"
_TEMPLATE = re.compile(rf"(?:[^\x00- \"%<>\\^`{{|}}]++|{_PERCENT}|\{{[+#./;?&]?{_VARIABLE}(?:,{_VARIABLE})*+\}})*+")
_POINTER = r"(?:/(?:[^~/]++|~[01])*+)*+"


def _date(text: str) -> bool:
    found = _DATE.fullmatch(text)
    return found is not None and 1 <= int(found[3]) <= calendar.monthrange(int(found[1]), int(found[2]))[1]


def _time(text: str) -> bool:
    if not (found := _TIME.fullmatch(text)):
        return False
    hour, minute, second, sign, hours, minutes = found.groups("0")
    offset = (int(hours) * 60 + int(minutes)) * (-1 if sign == "-" else 1)
    # A leap second comes only at the end of a day in UTC.
    return second != "60" or (int(hour) * 60 + int(minute) - offset) % 1440 == 1439


def _date_time(text: str) -> bool:
    return _date(text[:10]) and text[10:11] in ("T", "t") and _time(text[11:])


def _address(kind: type[IPv4Address | IPv6Address], text: str) -> bool:
    try:
        return len(text) <= 45 and "%" not in text and kind(text) is not None
    except ValueError:
        return False


def _hostname(text: str) -> bool:
    return len(text) <= 253 and all(map(_LABEL.fullmatch, text.split(".")))


def _email(text: str) -> bool:
    mailbox, _, host = text.rpartition("@")
    if len(mailbox) > 64 or not _MAILBOX.fullmatch(mailbox):
        return False
    if host.startswith("[") and host.endswith("]"):
        return _address(IPv6Address, host[6:-1]) if host.startswith("[IPv6:") else _address(IPv4Address, host[1:-1])
    return _hostname(host)


def _reference(text: str, *, absolute: bool = False) -> bool:
    if not (found := _REFERENCE.fullmatch(text)) or (absolute and not found["scheme"]):
        return False
    return found["address"] is None or _address(IPv6Address, found["address"])


_EMAIL, _HOST = "an email address, such as ana@example.com", "a host name, such as example.com"
_URI, _RELATIVE = "a URI, such as https://example.com/page", "a URI or a relative reference, such as /page"

FORMATS: dict[str, tuple[Callable[[str], object], str]] = {
    "date": (_date, "a date, such as 2030-01-31"),
    "time": (_time, "a time with its zone, such as 09:00:00Z"),
    "date-time": (_date_time, "a date and time with its zone, such as 2030-01-31T09:00:00Z"),
    "duration": (_DURATION.fullmatch, "a duration, such as PT30M or P1D"),
    "email": (lambda text: text.isascii() and _email(text), _EMAIL),
    "idn-email": (_email, _EMAIL),
    "hostname": (lambda text: text.isascii() and _hostname(text), _HOST),
    "idn-hostname": (_hostname, _HOST),
    "ipv4": (lambda text: _address(IPv4Address, text), "an IPv4 address, such as 192.0.2.1"),
    "ipv6": (lambda text: _address(IPv6Address, text), "an IPv6 address, such as 2001:db8::1"),
    "uri": (lambda text: text.isascii() and _reference(text, absolute=True), _URI),
    "iri": (lambda text: _reference(text, absolute=True), _URI),
    "uri-reference": (lambda text: text.isascii() and _reference(text), _RELATIVE),
    "iri-reference": (_reference, _RELATIVE),
    "uri-template": (_TEMPLATE.fullmatch, "a URI template, such as /orders/{id}"),
    "uuid": (_UUID.fullmatch, "a UUID, such as 123e4567-e89b-12d3-a456-426614174000"),
    "json-pointer": (re.compile(_POINTER).fullmatch, "a JSON pointer, such as /items/0"),
    "relative-json-pointer": (
        re.compile(rf"(?:0|[1-9][0-9]*+)(?:#|{_POINTER})").fullmatch,
        "a relative JSON pointer, such as 1/name",
    ),
}
"""Each format's test, and how to tell a person what was expected."""
