"""Images that arrive over time: from a video, a stream, a camera or a watched folder."""
