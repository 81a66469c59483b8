"""OpenAI's chat completions, which every other dialect is translated to."""
