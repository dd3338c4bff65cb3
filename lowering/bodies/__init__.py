"""Turns graph ops into scalar bodies. Nothing here knows a template's threads."""
