"""Images and audio as files: their headers, their contents, and how they are cut. Nothing here is fetched."""
