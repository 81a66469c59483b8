"""This package handles OpenAI's chat completions, to which other dialects are translated."""
