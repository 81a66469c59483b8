"""The `memory` router's knowledge: what each pool of memory has, and what each model takes."""
