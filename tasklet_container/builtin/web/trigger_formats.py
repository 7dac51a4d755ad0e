"""A trigger's request and its answer, in JSON and in XML."""

import json
import re
from collections.abc import Iterable
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, ParseError, SubElement, tostring

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from tasklet_container import InvalidInput

from ...model.checks import Misfit, make_check
from ...model.encoding import Digits
from ...model.errors import did_you_mean
from ...model.tasklets import Shape
from ...model.text import harmless

#: An element costs a hundred times its bytes in memory, so the limit on the body is not enough.
MOST_TAGS = 50_000
_check_flag = make_check(Shape("bool", optional=True))


class Order(NamedTuple):
    id: str
    parameters: dict[str, Any]
    #: None leaves it to the tasklet's declaration.
    sync: bool | None
    verbose: bool


def _flag(name: str, text: str) -> bool | None:
    try:
        flag: bool | None = _check_flag(text.strip(), None)
    except Misfit as misfit:
        raise InvalidInput(str(misfit.at(name))) from None
    return flag


def _once_each(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in pairs:
        if name in found:
            raise InvalidInput(f"{name[:100]!r} is given twice")
        found[name] = value
    return found


def _only(known: tuple[str, ...], name: str, complaint: str) -> str:
    if name not in known:
        hint = did_you_mean(name[:100], known) or f"; it takes {', '.join(known)}"
        raise InvalidInput(f"{complaint} {name[:100]!r}{hint}")
    return name


def from_json(id: str, query: list[tuple[str, str]], body: bytes) -> Order:
    complaint = "Parameters go in the body, as JSON. The address has no option"
    options = _once_each((_only(("sync", "verbose"), name, complaint), text) for name, text in query)
    try:
        parameters = json.loads(
            body if body.strip() else "{}", object_pairs_hook=_once_each, parse_float=Digits
        )
    except RecursionError:
        raise InvalidInput("The body is nested too deeply (limits.depth)") from None
    except ValueError as error:
        raise InvalidInput(f"The body cannot be read as JSON: {error}") from None
    if not isinstance(parameters, dict):
        raise InvalidInput('The body must be a JSON object of parameters, such as {"days": 7}')
    sync, verbose = (_flag(name, options.get(name, "")) for name in ("sync", "verbose"))
    return Order(id, parameters, sync, bool(verbose))


def from_xml(body: bytes) -> Order:
    if body.count(b"<") > MOST_TAGS:
        raise InvalidInput(f"The XML has over {MOST_TAGS:,} tags")
    try:
        root = fromstring(body, forbid_dtd=True)
    except DefusedXmlException:
        raise InvalidInput("The XML must have no DOCTYPE and declare no entities") from None
    except (ParseError, ValueError, LookupError) as error:
        raise InvalidInput(f"The body cannot be read as XML: {error}") from None
    if _name(root) != "EbaseTriggerRequest":
        raise InvalidInput(f"The root element must be EbaseTriggerRequest, not {_name(root)[:100]!r}")
    parts = _once_each(_children(root, "TriggerId", "Synchronous", "Verbose", "Parameters"))
    if not (id := _text(parts.get("TriggerId")).strip()):
        raise InvalidInput("EbaseTriggerRequest needs a TriggerId")
    listed = _children(parts["Parameters"], "Parameter") if "Parameters" in parts else []
    sync, verbose = (_flag(name, _text(parts.get(name))) for name in ("Synchronous", "Verbose"))
    return Order(id, _once_each(_parameter(element) for _, element in listed), sync, bool(verbose))


def _name(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _children(parent: Element, *known: str) -> list[tuple[str, Element]]:
    if any((text or "").strip() for text in (parent.text, *(child.tail for child in parent))):
        raise InvalidInput(f"{_name(parent)} must hold no text of its own, only {', '.join(known)}")
    return [(_only(known, _name(child), f"{_name(parent)} has no element"), child) for child in parent]


def _text(element: Element | None) -> str:
    if element is None:
        return ""
    if len(element):
        raise InvalidInput(f"{_name(element)} must hold only text; write < as &lt;")
    return element.text or ""


def _parameter(element: Element) -> tuple[str, str]:
    parts = _once_each(_children(element, "ParameterName", "ParameterValue"))
    if not (name := _text(parts.get("ParameterName")).strip()) or "ParameterValue" not in parts:
        raise InvalidInput("Each Parameter needs a ParameterName and a ParameterValue")
    return name, _text(parts["ParameterValue"])


def to_xml(answer: dict[str, Any]) -> bytes:
    job = answer["job"] or {}
    parts = {
        "ReturnCode": answer["return_code"],
        "JobId": job.get("id"),
        "Message": answer.get("error") or (job.get("error") or {}).get("message"),
        "ExecutionLog": answer["log"] or "",
    }
    root = Element("EbaseTriggerResponse")
    for name, value in parts.items():
        if value is not None:
            # XML has no way to write most control characters, or these two.
            SubElement(root, name).text = re.sub("[\ufffe\uffff]", "\ufffd", harmless(str(value)))
    document: bytes = tostring(root, "utf-8", xml_declaration=True, short_empty_elements=False)
    return document
