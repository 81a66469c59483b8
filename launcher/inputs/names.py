"""Names the steps that the config switches like fixups, though they run outside their chain."""

PDFS = "pdf-content"
IMAGES = "image-formats"
EMBEDDINGS = "embedding-fields"
WINDOWS = "penalty-windows"  # For chats, a fixup of the same name does the work.
NAMES = (PDFS, IMAGES, EMBEDDINGS, WINDOWS)
