"""Pictures that come over time: from a video, a stream, a camera or a folder."""
