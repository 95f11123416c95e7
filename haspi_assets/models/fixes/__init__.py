"""Interventions that are meant to narrow a gap."""
