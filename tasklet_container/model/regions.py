"""A country's or a region's public holidays and weekend, from the `holidays` package."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from .errors import InvalidInput, did_you_mean

if TYPE_CHECKING:
    from holidays import HolidayBase

WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
#: ISO's three-letter codes that the package spells otherwise. To it, MAR is the month of March.
_OTHER_SPELLINGS = {"BGR": "BG", "BHR": "BH", "GTM": "GT", "MAR": "MA", "SWZ": "SZ", "VUT": "VU"}


def public_calendar(country: str, subdivision: str | None = None) -> HolidayBase:
    from holidays import country_holidays

    code = _OTHER_SPELLINGS.get(country.upper(), country.upper())
    try:
        national = country_holidays(code) if re.fullmatch("[A-Z]{2,3}", code) else None
    except (NotImplementedError, TypeError):  # It takes any of its own names, such as DEC, for a country.
        national = None
    if national is None:
        raise InvalidInput(
            f"no public holidays are known for country {country!r}; write an ISO code such as 'DE'"
        )
    if not subdivision:
        return national
    known = [*national.subdivisions, *national.subdivisions_aliases]
    for name in known:
        if name.lower() == subdivision.lower():
            return country_holidays(code, subdiv=name)
    hint = did_you_mean(subdivision, known) or f"; it has {', '.join(national.subdivisions) or 'none'}"
    raise InvalidInput(f"{country.upper()} has no subdivision {subdivision!r}{hint}")
