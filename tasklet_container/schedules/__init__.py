"""When a schedule's slots fall, and what to do about those that are due. No I/O, and no clock reads."""
