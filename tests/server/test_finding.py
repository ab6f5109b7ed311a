import io

from locating_support import new_model, table
from serving_support import serving


def upload(seed, colours=()):
    file = io.BytesIO()
    table(seed, colours)[0].save(file, "PNG")
    return "images", (f"{seed}.png", file.getvalue())


def test_the_server_finds_anomalies_and_learns_them(shop, siglip, backbone):
    new_model(siglip).learn(table(100)[0], label="clean", normal=True, locator=backbone).save(shop)
    with serving(shop, siglip) as client:
        normal = [upload(seed) for seed in range(101, 110)]
        assert client.post("/api/learn", files=normal, data={"label": "clean", "normal": True}).status_code == 200
        photos = [upload(1), ("images", ("torn.png", b"no image")), upload(2, ["red"])]
        clean, torn, defect, *_ = client.post("/api/predict?find=true", files=photos).json()["predictions"]
        assert (clean["label"], "box" in clean, "error" in torn) == ("clean", False, True)
        assert (defect["label"], defect["unknown"], len(defect["box"])) == (None, True, 4)
        (whole,) = client.post("/api/predict", files=photos[2:]).json()["predictions"]
        assert (whole["label"], whole["anomaly"]) == (None, defect["anomaly"])

        stains = [upload(seed, ["red"]) for seed in range(3, 8)]
        assert client.post("/api/learn", files=stains, data={"label": "stain", "find": True}).status_code == 200
        named, *_ = client.post("/api/predict?find=true", files=photos[2:]).json()["predictions"]
        assert named["label"] == "stain"
        assert "copy its folder" in client.get("/api/download").text
