"""Lists the limits on converting files. The launcher and its worker both read them."""

LARGEST_FILE = 64 << 20
MOST_PAGES = 1000
MOST_CHARACTERS = 2_000_000
MOST_PAGE_IMAGES = 20
PAGE_SIDE = 1568  # Small print is legible at this many pixels.
IMAGE_SIDE = 2048
MOST_PIXELS = 100_000_000

WORKERS = 2
WORKER_MEMORY = 2 << 30
WORKER_CPU_SECONDS = 20
WORKER_SECONDS = 60

REQUEST_SECONDS = 180
REQUEST_BYTES = 48 << 20  # This is less than the cache, so one conversation cannot churn it.
CACHE_BYTES = 64 << 20
