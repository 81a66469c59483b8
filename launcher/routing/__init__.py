"""Decides where a request may go: who is asking, what a name means, and which targets serve it."""
