"""Find an XML document in a paste, and parse it safely."""

import re
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from fabroll.extension import UsageError

_START = re.compile(r"^[^\S\n]*(?=<(?:\?xml|!DOCTYPE|!ENTITY|crm_mon|pacemaker-result|cib)\b)", re.MULTILINE)
_END = re.compile(r"</(?:crm_mon|pacemaker-result|cib)>")


def find_xml(text: str) -> Element | None:
    """The root element, whatever prompts stand before and after it. None where the text is not XML."""
    text = text.removeprefix("\ufeff")
    start = _START.search(text)
    if start is None:
        return None
    end = _END.search(text, start.end())
    if end and _START.search(text, end.end()):
        raise UsageError("the input holds more than one XML document; keep only the one to be read")
    try:
        return ElementTree.fromstring(text[start.end() : end.end() if end else None])
    except DefusedXmlException as error:
        raise UsageError("the XML declares entities, which Pacemaker never does; it was not read") from error
    except ParseError as error:
        raise UsageError(f"the XML is {'malformed' if end else 'cut short or malformed'}: {error}") from error
