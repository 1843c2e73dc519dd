"""Reads texts and labels from files, from the Hub and from objects in memory."""
