"""The annotation formats, without a model. pycocotools and supervision read the outputs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import supervision as sv
import yaml
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO

from tfdomains.data.annotations import coco, drawing
from tfdomains.data.sources import specs
from tfdomains.errors import InputError

BOX, POLYGON = "1 0.5 0.5 0.5 0.2\r\n", "0 0.1 0.1 0.9 0.1 0.5 0.9\n"
MASK = np.pad(np.full((6, 10), 3, np.uint8), [(2, 12), (4, 14)])
YOLO = {"data.yaml": "train: images\nnames: [a, b]", "images/1.jpg": None, "labels/1.txt": BOX}


def make_voc(name="car", width=28):
    edges = "<xmin>2</xmin><ymin>3</ymin><xmax>12</xmax><ymax>9</ymax>"
    return (
        f"<annotation><filename>old.jpg</filename><size><width>{width}</width><height>20</height>"
        f"</size><object><name>{name}</name><bndbox>{edges}</bndbox></object></annotation>"
    )


def make_coco(*file_names, first_id=1, size=(28, 20), **fields):
    ids = range(first_id, first_id + len(file_names))
    annotation = {"category_id": 7, "bbox": [4, 2, 10, 6], "area": 60, "iscrowd": 0} | fields
    return {
        "categories": [{"id": 7, "name": "vélo"}],
        "images": [
            {"id": i, "file_name": name, "width": size[0], "height": size[1]}
            for i, name in zip(ids, file_names, strict=True)
        ],
        "annotations": [annotation | {"id": 10 * i, "image_id": i} for i in ids],
    }


def get_boxes(dataset):
    return {Path(path).name: item.xyxy.tolist() for path, item in dataset.annotations.items()}


def test_yolo_copies_have_their_originals_labels(write_tree, duplicate_images, read_tree, capsys):
    config = "\ufeffpath: C:\\old\r\ntrain: images\\train\r\nval: /old/images/val\r\nnames: [a, b]"
    images = "train/a.JPG", "train/b.png", "train/empty.jpg", "train/none.jpg", "val/a.jpg"
    labels = {"train/a.txt": BOX, "train/b.txt": POLYGON, "train/empty.txt": "", "val/a.txt": BOX}
    root = write_tree(
        {"data.yaml": config, "labels/train.cache": "stale"}
        | {f"images/{name}": None for name in images}
        | {f"labels/{name}": text for name, text in labels.items()}
    )

    output = duplicate_images(root)

    assert "images/train/none.jpg" in capsys.readouterr().err
    expected = {"train": "images/train", "val": "images/val", "names": ["a", "b"]}
    assert yaml.safe_load((output / "data.yaml").read_text()) == expected
    paths = (str(output / name) for name in ("images/train", "labels/train", "data.yaml"))
    boxes = get_boxes(sv.DetectionDataset.from_yolo(*paths))
    assert len(boxes) == 12 and boxes["a_1.JPG"] == [[7, 8, 21, 12]]
    assert boxes["b_0.png"] == boxes["b.png"] != boxes["none_0.jpg"] == boxes["empty_1.jpg"] == []
    assert read_tree(output / "images/val") == read_tree(root / "images/val")
    assert not (output / "labels/train.cache").exists()


def test_yolo_path_to_the_original_of_a_copied_data_set_is_ignored(write_tree, tmp_path):
    root = write_tree(YOLO | {"data.yaml": f"path: {tmp_path / 'in'}\n{YOLO['data.yaml']}"})
    shutil.copytree(root, tmp_path / "copy")
    (tmp_path / "configs").mkdir()
    shutil.copy(root / "data.yaml", tmp_path / "configs")

    assert specs.open_dataset(str(tmp_path / "copy"), "a").tree.root == tmp_path / "copy"
    assert specs.open_dataset(str(tmp_path / "configs/data.yaml"), "a").tree.root == root


def test_yolo_lists_of_images_become_relative(write_tree, duplicate_images):
    lists = {"train.txt": "D:\\set\\images\\1.jpg\r\n", "val.txt": "/set/images/2.jpg"}
    config = {"data.yaml": "train: train.txt\nval: val.txt\nnc: 2", "images/2.jpg": None}

    output = duplicate_images(write_tree(YOLO | config | lists))

    expected = ["./images/1.jpg", "./images/1_0.jpg", "./images/1_1.jpg"]
    assert (output / "train.txt").read_text().split() == expected
    assert (output / "val.txt").read_text().split() == ["./images/2.jpg"]


@pytest.mark.parametrize(
    ("train_json", "val_json", "train", "val"),
    [
        ("train/_annotations.coco.json", "valid/_annotations.coco.json", "train", "valid"),
        (
            *(f"annotations/instances_{s}2017.json" for s in ("train", "val")),
            "train2017",
            "val2017",
        ),
        ("train.json", "val.json", "images/train", "images/val"),
    ],
)
def test_coco_copies_have_new_ids(train_json, val_json, train, val, write_tree, duplicate_images):
    rle = coco_mask.encode(np.asfortranarray(MASK // 3))
    rle["counts"] = rle["counts"].decode()
    document = make_coco("1.jpg", "sub\\2.JPG", segmentation=rle)
    root = write_tree(
        {train_json: "\ufeff" + json.dumps(document), val_json: make_coco("1.jpg", first_id=3)}
        | dict.fromkeys([f"{train}/1.jpg", f"{train}/sub/2.jpg", f"{val}/1.jpg"])
    )

    output = duplicate_images(root)

    result = COCO(output / train_json)
    assert len(result.imgs) == len(result.anns) == 6 and 3 not in result.imgs
    for image_id in result.imgs:
        (annotation,) = result.imgToAnns[image_id]
        np.testing.assert_array_equal(result.annToMask(annotation), MASK // 3)
    dataset = sv.DetectionDataset.from_coco(str(output / train), str(output / train_json))
    assert [image.shape for _, image, _ in dataset] == [(20, 28, 3)] * 6
    assert get_boxes(dataset)["2_1.jpg"] == [[4, 2, 14, 8]]
    assert COCO(output / val_json).dataset == make_coco("1.jpg", first_id=3)


def test_rle_decoding_agrees_with_pycocotools(rng):
    mask = rng.random((9, 7)).repeat(11, 0).repeat(5, 1) < 0.3
    rle = coco_mask.encode(np.asfortranarray(mask, np.uint8))

    np.testing.assert_array_equal(coco.decode_rle(rle | {"counts": rle["counts"].decode()}), mask)
    assert coco.decode_rle({"size": [2, 2], "counts": [1, 2, 1]}).tolist() == [[0, 1], [1, 0]]


def test_voc_copies_join_the_training_lists(write_tree, duplicate_images):
    declaration = '<?xml version="1.0" encoding="GBK"?>'
    lists = {"train": "1\r\n", "val": "2\r\n", "trainval": "1\n2\n", "car_train": "1  1\n"}
    root = write_tree(
        {"JPEGImages/1.jpg": None, "JPEGImages/2.jpg": None, "SegmentationClass/1.png": MASK}
        | {"Annotations/1.xml": (declaration + make_voc("车")).encode("gbk")}
        | {"Annotations/2.xml": make_voc()}
        | {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()}
    )

    output = duplicate_images(root)

    texts = [(output / f"ImageSets/Main/{name}.txt").read_text() for name in lists]
    assert texts == ["1\n1_0\n1_1\n", "2\n", "1\n1_0\n1_1\n2\n", "1  1\n1_0  1\n1_1  1\n"]
    assert "<filename>1_1.jpg<" in (output / "Annotations/1_1.xml").read_text()
    assert (output / "SegmentationClass/1_1.png").exists()
    (output / "Annotations/1.xml").write_text(make_voc("车"))  # supervision does not read GBK.
    dataset = sv.DetectionDataset.from_pascal_voc(f"{output}/JPEGImages", f"{output}/Annotations")
    boxes = get_boxes(dataset)
    assert len(boxes) == 4 and boxes["1_0.jpg"] == boxes["1.jpg"] and "车" in dataset.classes


@pytest.mark.parametrize(
    ("pairs", "expected"),
    [
        ({"images/1.jpg": "masks/1_mask.PNG"}, "masks/1_0_mask.PNG"),
        ({"images/1.jpg": "masks/1.png", "images/1_0.jpg": "masks/1_0.png"}, "masks/1__0.png"),
        (
            {f"{s}/images/1.jpg": f"{s}/masks/1.png" for s in ("train", "val")},
            "train/masks/1_0.png",
        ),
        ({f"{s}/1.jpg": f"masks/{s}/1.png" for s in ("trainA", "trainB")}, "masks/trainA/1_0.png"),
        ({f"images/{s}/1.jpg": f"masks/{s}/1.png" for s in "xy"}, "masks/x/1_0.png"),
    ],
)
def test_masks_are_copied_exactly(pairs, expected, write_tree, duplicate_images):
    masks = {name: MASK + index for index, name in enumerate(pairs.values())}
    root = write_tree(dict.fromkeys(pairs) | masks)

    assert (duplicate_images(root) / expected).read_bytes() == (
        root / next(iter(masks))
    ).read_bytes()


def test_class_directories_keep_their_classes(write_tree, duplicate_images):
    root = write_tree(dict.fromkeys(["train/bus/1.jpg", "train/train/1.jpg", "test/bus/1.jpg"]))

    output = duplicate_images(root)

    dataset = sv.ClassificationDataset.from_folder_structure(str(output / "train"))
    assert (dataset.classes, len(dataset)) == (["bus", "train"], 6)
    assert len(list(output.glob("test/*/*"))) == 1
    assert specs.open_training_source(str(root), "a").get_labels() == ["bus", "train"]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {"data.yaml": "train: ../train/images\nval: ../valid/images\nnc: 1"}
            | dict.fromkeys(["train/images/1.jpg", "valid/images/1.jpg"]),
            ["train/images/1.jpg"],
        ),
        (
            {"train.json": make_coco("1.jpg"), "test.json": make_coco("2.jpg")}
            | dict.fromkeys(["1.jpg", "2.jpg"]),
            ["1.jpg"],
        ),
        (YOLO | {"data.yaml": "train: images\nval: images\nnc: 2"}, ["images/1.jpg"]),
        (dict.fromkeys(["invalid/1.jpg", "valid/1.jpg"]), ["invalid/1.jpg", "valid/1.jpg"]),
        (dict.fromkeys(["bus/1.jpg", "train/1.jpg"]), ["bus/1.jpg", "train/1.jpg"]),
        ({"1.jpg": None, "config.yaml": "train: {epochs: 3}", "log.json": "{"}, ["1.jpg"]),
    ],
)
def test_training_reads_only_the_training_images(files, expected, write_tree):
    root = str(write_tree(files))

    assert [source.names for source in specs.open_domains(root, root, None, "train")] == [
        expected
    ] * 2


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (YOLO | {"labels/2.txt": BOX}, "labels/2.txt matches no image"),
        (YOLO | {"labels/1.txt": "\n0 0,5 0,5 1 1"}, "labels/1.txt, line 2: expected a class"),
        (YOLO | {"labels/1.txt": "2 .5 .5 1 1"}, "class 2 is not among the 2 names"),
        (YOLO | {"labels/1.txt": "0 14 10 5 5"}, "must be fractions"),
        (YOLO | {"images/1.jpg": b"text"}, "Cannot read .*1.jpg"),
        (YOLO | {"data.yaml": "train: [a"}, "not valid YAML"),
        (YOLO | {"data.yaml": "train: day\nnc: 1"}, "train: day, which is not in"),
        (YOLO | {"data.yaml": "train: images\nval: images\nnc: 2"}, "also in a validation"),
        ({"a.json": make_coco("1.jpg", "2.jpg"), "1.jpg": None}, "lists 2.jpg, which matches no"),
        ({"a.json": make_coco("1.jpg"), "1.jpg": None, "2.jpg": None}, "2.jpg has no annotation"),
        ({"a.json": make_coco("1.jpg", size=(20, 28)), "1.jpg": None}, "20x28, but the image is"),
        ({"a.json": '{"images": [', "1.jpg": None}, "not valid JSON"),
        ({"a.json": {"images": [{}], "annotations": []}, "1.jpg": None}, "has no 'file_name'"),
        ({"1.xml": make_voc()[:-3], "1.jpg": None}, "1.xml is not valid VOC XML"),
        ({"1.xml": make_voc(width=56), "1.jpg": None}, "1.xml has the size 56x20"),
        ({"images/1.jpg": None, "masks/1.png": MASK[1:]}, "masks/1.png is 28x19"),
        ({"images/1.jpg": None, "masks/2.png": MASK}, "1.jpg has no annotation. masks/2.png"),
        ({"a/1.jpg": None, "b/2.jpg": None, "b/2.json": {"shapes": []}}, "unknown format"),
        ({"1.jpg": None}, "has no annotations"),
    ],
)
def test_defect_is_named_in_one_line(files, message, write_tree):
    with pytest.raises(InputError, match=message) as error:
        specs.open_dataset(str(write_tree(files)), "a").select_annotated_images()

    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("size", "expected"), [((20, 28), (40, 20, 140, 80)), ((28, 20), (120, 40, 180, 140))]
)
def test_overlay_follows_the_frame_of_a_rotated_photo(size, expected, write_tree):
    root = write_tree({"a.json": make_coco("1.jpg", size=size)})
    exif = Image.Exif()
    exif[274] = 6
    Image.new("RGB", (28, 20)).save(root / "1.jpg", exif=exif)
    dataset = specs.open_dataset(str(root), "a")
    (image,) = dataset.select_annotated_images()

    overlay = drawing.draw_overlay(image, dataset.read_shapes(image), (200, 280), lambda _: "red")

    np.testing.assert_allclose(overlay.getbbox(), expected, atol=2)
