"""Reads texts and labels from files and from the Hub."""
