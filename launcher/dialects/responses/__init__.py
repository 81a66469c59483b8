"""This package translates OpenAI's Responses API."""
