"""What is painted must come back from `open_dataset`, with no option, whatever the folder held before."""

import json
import shutil
from urllib.error import HTTPError

import numpy as np
import pytest
from helpers import NAMES, errors_of, make_dataset, pixels_of, refused, save, scene, with_masks, write
from painting import files_in, photos, serving
from PIL import Image

import intarsia

CORNER = np.s_[:5, :7]


def masks_by_name(root, **options):
    dataset = intarsia.open_dataset(root, **options)
    dataset.require_valid()
    return dataset, {sample.name: dataset.read(sample)[1] for sample in dataset.samples}


@pytest.fixture
def labelled(tmp_path):
    return make_dataset(tmp_path / "data", {"train": 2, "val": 1})


def test_strokes_on_a_folder_without_labels_are_partial_labels(tmp_path):
    photos(tmp_path)
    with serving(tmp_path, classes="background,crack") as page:
        assert errors_of(tmp_path) == [f"{tmp_path}: has no labelled image yet. Paint some with `intarsia label`."]
        page.paint("01.png", np.s_[10:12, 5:40], 0)
        painted = page.paint("01.png", np.s_[30:32, 5:40], 1)

    dataset, masks = masks_by_name(tmp_path)
    assert dataset.classes.names == ("background", "crack")
    assert np.array_equal(masks.pop("01.png"), painted) and not masks
    assert np.array_equal(pixels_of(tmp_path / "intarsia-labels/masks/01.png.png"), painted)
    result = intarsia.check(tmp_path, save=True)
    assert (result.images, result.painted, result.unlabelled, result.problems) == (1, 1, 2, [])
    assert result.labelled_share == {"all": 140 / (48 * 64)}
    assert intarsia.check(tmp_path).to_dict() == result.to_dict()  # now through the saved manifest


@pytest.mark.parametrize("format", ["folders", "voc", "labelme", "coco"])
def test_labels_of_any_format_are_corrected_and_their_files_stay(labelled, tmp_path, format):
    root = intarsia.convert(labelled, to=format, out=tmp_path / format)
    before, expected = masks_by_name(root)
    files = files_in(root)
    name = before.select("val")[0].name
    with serving(root) as page:
        assert np.array_equal(page.mask(name), expected[name])
        assert not (root / "intarsia-labels").exists()  # looking writes nothing
        page.json("classes", {"names": ["green"]})
        page.json("classes/1", {"name": "crimson"})
        expected[name] = page.paint(name, CORNER, 3)

    after, masks = masks_by_name(root)
    assert files_in(root) == files
    assert after.has_own_objects == before.has_objects
    assert after.classes.names == ("background", "crimson", "blue", "green")
    assert [sample.split for sample in after.samples] == [sample.split for sample in before.samples]
    np.testing.assert_equal(masks, expected)
    assert after.count_table(after.samples).sum(axis=0).tolist() == np.bincount(np.ravel([*masks.values()])).tolist()
    copy, copied = masks_by_name(intarsia.convert(root, to="folders", out=tmp_path / "copy"))
    assert np.array_equal(copied[copy.select("val")[0].name], expected[name])


def test_undoing_everything_leaves_the_image_as_it_came(labelled):
    with serving(labelled) as page:
        own = page.mask("images/train/00.png")
        page.paint("images/train/00.png", CORNER, 2)
        assert page.json("status")["marks"] == "pll"
        page.paint("images/train/00.png", CORNER, own[CORNER])
        assert page.json("status")["marks"] == "lll"
    assert not list(labelled.glob("intarsia-labels/**/*.png"))


def test_classes_name_the_values_of_masks_that_have_no_names(tmp_path):
    with_masks(tmp_path, [np.uint8(255) * (scene(seed)[1] == 1) for seed in range(2)])
    with serving(tmp_path, classes="metal,crack") as page:
        assert page.classes == ["metal", "crack"]
        painted = page.paint("images/0.jpg", CORNER, 1)
    dataset, masks = masks_by_name(tmp_path)
    assert (dataset.classes.names, dataset.classes.named) == (("metal", "crack"), True)
    assert np.array_equal(masks["images/0.jpg"], painted)


def test_too_few_names_for_the_masks_values_are_refused(tmp_path):
    make_dataset(tmp_path, {"train": 2}, names=None)
    with refused("Name them all"), serving(tmp_path, classes="scratch"):
        pass
    assert not (tmp_path / "intarsia-labels").exists()


def test_painted_classes_follow_a_class_table_that_comes_later(tmp_path):
    make_dataset(tmp_path, {"train": 2}, names=None)
    with serving(tmp_path) as page:
        painted = page.paint("images/train/00.png", CORNER, 2)
    write(tmp_path / "classes.txt", "\n".join(NAMES))
    dataset, masks = masks_by_name(tmp_path)
    assert dataset.classes.names == NAMES
    assert np.array_equal(masks["images/train/00.png"], painted)


def test_void_takes_added_and_renamed_classes(labelled):
    with serving(labelled, classes=["green"]) as page:
        page.json("classes/1", {"name": "crimson"})
        painted = page.paint("images/train/00.png", CORNER, 3)
    dataset, masks = masks_by_name(labelled, void="green,crimson")
    assert dataset.classes.names == ("background", "blue")
    assert np.array_equal(masks["images/train/00.png"], np.array([0, 255, 1, 255])[painted])
    again = intarsia.open_dataset(labelled, **dataset.convention.options.to_dict())  # as resuming does
    assert again.classes == dataset.classes
    with serving(labelled, void="green,crimson") as page:
        assert 1 not in page.mask("images/train/01.png")


def test_painted_images_keep_their_split_and_can_be_split(tmp_path):
    photos(tmp_path / "a/train")
    photos(tmp_path / "a/test", 1)
    with serving(tmp_path / "a", classes="x,y") as page:
        for name in ("train/01.png", "test/00.png"):
            page.paint(name, CORNER, 1)
    splits = {sample.name: sample.split for sample in intarsia.open_dataset(tmp_path / "a").samples}
    assert splits == {"train/01.png": "train", "test/00.png": "test"}

    with serving(photos(tmp_path / "b", 6), classes="x,y") as page:
        for name in page.names:
            page.paint(name, CORNER, 1)
    lists = intarsia.split(tmp_path / "b", val=0.5)
    dataset = intarsia.open_dataset(tmp_path / "b")
    assert [sample.name for sample in dataset.select("val")] == lists["val"]
    assert dataset.problems == [] and all(sample.is_listed for sample in dataset.samples)


def test_a_new_image_joins_the_training_images_of_a_labelled_dataset(labelled):
    save(labelled / "images/train/new.png", scene(9)[0])
    with serving(labelled) as page:
        page.paint("images/train/new.png", CORNER, 1)
    dataset, _ = masks_by_name(labelled)
    assert (len(dataset.select("train")), dataset.unlabelled) == (3, [])


def test_a_sub_folder_that_was_labelled_by_itself_counts_in_its_parent(tmp_path):
    for folder, classes in (("monday", "x,y"), ("tuesday", "y,z")):
        with serving(photos(tmp_path / folder, 1), classes=classes) as page:
            page.paint("00.png", CORNER, 1)
    dataset, masks = masks_by_name(tmp_path)
    found = {name: dataset.classes.names[mask[0, 0]] for name, mask in masks.items()}
    assert found == {"monday/00.png": "y", "tuesday/00.png": "z"}


def test_a_turned_photo_is_painted_as_it_is_seen(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    save(tmp_path / "a.jpg", scene(0)[0], exif=exif)
    with serving(tmp_path, classes="x,y") as page:
        painted = page.paint("a.jpg", CORNER, 1)
    assert painted.shape == (64, 48)
    assert np.array_equal(masks_by_name(tmp_path)[1]["a.jpg"], painted)


def test_painting_mends_a_damaged_mask(labelled):
    write(labelled / "masks/train/00.png", "damaged")
    assert errors_of(labelled)
    with serving(labelled) as page:
        assert "00.png" in page.json("images/0")["warning"]
        page.paint("images/train/00.png", CORNER, 1)
    assert errors_of(labelled) == []


def test_an_open_dataset_is_not_disturbed_by_further_painting(tmp_path):
    with serving(photos(tmp_path), classes="x,y") as page:
        painted = page.paint("00.png", CORNER, 1)
        dataset = intarsia.open_dataset(tmp_path)
        page.paint("00.png", CORNER, 255)
    assert np.array_equal(dataset.read(dataset.samples[0])[1], painted)


def test_faults_in_the_painted_folder_are_named(tmp_path):
    with serving(photos(tmp_path), classes="x,y") as page:
        page.paint("00.png", CORNER, 1)
    masks = tmp_path / "intarsia-labels/masks"
    shutil.copy(masks / "00.png.png", masks / "gone.png.png")
    save(masks / "01.png.png", np.full((48, 64), 7, np.uint8))
    problems = {(problem.kind, problem.file) for problem in intarsia.check(tmp_path).problems}
    assert problems >= {("unpaired", str(masks / "gone.png.png")), ("unreadable", str(masks / "01.png.png"))}
    (tmp_path / "intarsia-labels/classes.json").unlink()
    with refused("classes.json"):
        intarsia.open_dataset(tmp_path)


def test_labels_that_cannot_be_read_are_not_taken_for_none(tmp_path):
    write(photos(tmp_path) / "annotations.json", '{"images": [')
    with refused("annotations.json", "not valid JSON"), serving(tmp_path):
        pass


def test_predict_passes_over_painted_masks(tmp_path, run):
    with serving(photos(tmp_path / "photos", 2), model=run) as page:
        assert page.classes == list(NAMES)
        page.paint("00.png", CORNER, 1)
    intarsia.predict(run, tmp_path / "photos", out=tmp_path / "out")
    assert sorted(path.name for path in (tmp_path / "out/masks").rglob("*.png")) == ["00.png", "01.png"]


def test_a_model_still_suggests_a_class_that_was_renamed_on_an_earlier_day(tmp_path, run, model):
    with serving(photos(tmp_path, 1), classes=NAMES) as page:
        page.json("classes/1", {"name": "crimson"})
    with serving(tmp_path, model=run) as page:
        assert np.array_equal(page.mask("00.png", "suggestion"), model.predict(scene(0)[0]).mask)


@pytest.mark.parametrize("kind", ["soft edges", "numbered objects"])
def test_an_added_class_takes_no_pixel_of_the_own_masks(tmp_path, kind):
    mask = scene(0)[1]
    if kind == "soft edges":
        with_masks(tmp_path, [np.uint8(255) * (mask == 1)] * 2, ".jpg")
    else:
        write(with_masks(tmp_path, [mask] * 2) / "intarsia.toml", "objects = true")
    _, expected = masks_by_name(tmp_path)
    with serving(tmp_path) as page:
        (value,) = page.json("classes", {"names": ["green"]})["values"]
        expected["images/0.jpg"] = page.paint("images/0.jpg", CORNER, value)
    dataset, masks = masks_by_name(tmp_path)
    assert len(dataset.classes) == 3
    np.testing.assert_equal(masks, expected)


@pytest.mark.parametrize(
    ("names", "values"), [(("background", "crimson", "blue"), [0, 1, 2]), (("background", "blue", "red"), [0, 2, 1])]
)
def test_painted_classes_follow_a_class_table_that_is_edited(labelled, names, values):
    with serving(labelled) as page:
        painted = page.paint("images/train/00.png", CORNER, 1)
    write(labelled / "classes.txt", "\n".join(names))
    dataset, masks = masks_by_name(labelled)
    assert dataset.classes.names == names
    assert np.array_equal(masks["images/train/00.png"], np.array(values)[painted])


def test_painted_classes_follow_a_colour_that_is_renamed(tmp_path):
    with_masks(tmp_path, [np.uint8([[0, 0, 0], [128, 0, 0], [0, 128, 0]])[scene(0)[1]]] * 2)
    table = "name,r,g,b\nbackground,0,0,0\n{},128,0,0\nblue,0,128,0"
    write(tmp_path / "class_dict.csv", table.format("red"))
    with serving(tmp_path) as page:
        page.paint("images/0.jpg", CORNER, 1)
    write(tmp_path / "class_dict.csv", table.format("crimson"))
    assert masks_by_name(tmp_path)[0].classes.names == ("background", "crimson", "blue")


def test_an_ignored_class_is_not_taken_for_a_new_one_that_has_its_value(labelled):
    name = "images/train/00.png"
    with serving(labelled) as page:
        page.paint(name, CORNER, 2)
    write(labelled / "classes.txt", "background\nred\nant\nblue")
    assert masks_by_name(labelled, void="blue")[1][name][0, 0] == 255
    with serving(labelled, void="blue") as page:
        page.paint(name, np.s_[-1], 1)
    dataset, masks = masks_by_name(labelled)
    assert dataset.classes.names[masks[name][0, 0]] == "blue"


def test_strokes_that_hide_a_later_whole_mask_are_pointed_out(labelled):
    save(labelled / "images/train/new.png", scene(9)[0])
    with serving(labelled) as page:
        for name in ("images/train/00.png", "images/train/new.png"):
            page.paint(name, CORNER, 1)
    save(labelled / "masks/train/new.png", scene(9)[1])
    (problem,) = intarsia.check(labelled).problems
    assert problem.file.endswith("new.png.png") and "Delete it" in problem.message


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("splits/val.txt", "images/late/2.jpg\nimages/late/new.jpg"),
        ("val.txt", "2\nnew"),
        ("intarsia.toml", 'splits.val = "images/late"'),
        ("intarsia.toml", 'splits.val = "images/late/*"'),
        ("data.yaml", "train: images/early\nval: images/late"),
        (
            "intarsia.toml",
            '[[sources]]\nimages = "images/early/{name}.jpg"\nlabels = "masks/early/{name}.png"\n'
            '[[sources]]\nimages = "images/late/{name}.jpg"\nlabels = "masks/late/{name}.png"\nsplit = "val"',
        ),
    ],
    ids=["stored list", "loose list", "folder", "pattern", "yaml", "source"],
)
def test_a_held_out_image_is_still_held_out_once_it_is_painted(tmp_path, file, text):
    for number, folder in enumerate(("early", "early", "late")):
        image, mask = scene(number)
        save(tmp_path / f"images/{folder}/{number}.jpg", image)
        save(tmp_path / f"masks/{folder}/{number}.png", mask)
    save(tmp_path / "images/late/new.jpg", scene(3)[0])
    write(tmp_path / file, text)
    with serving(tmp_path) as page:
        page.paint("images/late/new.jpg", CORNER, 1)
    held_out = masks_by_name(tmp_path)[0].select("val")
    assert [sample.name for sample in held_out] == ["images/late/2.jpg", "images/late/new.jpg"]


def test_a_list_of_only_unlabelled_images_holds_them_out(labelled):
    save(labelled / "images/train/new.png", scene(9)[0])
    write(labelled / "test.txt", "images/train/new.png")
    with serving(labelled) as page:
        page.paint("images/train/new.png", CORNER, 1)
    assert [sample.name for sample in masks_by_name(labelled)[0].select("test")] == ["images/train/new.png"]


def test_mistakes_are_not_passed_over_where_all_labels_are_painted(tmp_path):
    with serving(photos(tmp_path), classes="x,y") as page:
        page.paint("00.png", CORNER, 1)
    with refused("--void z is none of the classes"):
        intarsia.open_dataset(tmp_path, void="z")
    write(tmp_path / "val.txt", "01.png\nO0.png")
    assert "O0.png" in errors_of(tmp_path)[0]


def test_a_folder_with_only_an_archive_is_refused(tmp_path):
    shutil.make_archive(tmp_path / "data/export", "zip", photos(tmp_path / "photos", 1))
    with refused("export.zip"), serving(tmp_path / "data"):
        pass


def test_a_sub_folder_of_a_painted_folder_has_its_corrections(tmp_path):
    make_dataset(tmp_path / "monday", {"train": 2})
    with serving(tmp_path, classes="green") as page:
        painted = page.paint("monday/images/train/00.png", CORNER, 3)
    dataset, masks = masks_by_name(tmp_path / "monday")
    assert (dataset.classes.names, dataset.problems) == ((*NAMES, "green"), [])
    assert np.array_equal(masks["images/train/00.png"], painted)
    with refused(f"Give {tmp_path}"), serving(tmp_path / "monday"):
        pass


def test_an_unused_class_is_removed_and_the_others_keep_their_pixels(labelled):
    name = "images/train/00.png"
    with serving(labelled, classes="gren,yellow") as page:
        painted = page.paint(name, CORNER, 4)
        for value, cause in ((1, "dataset's own"), (4, f"painted on {name}")):
            with pytest.raises(HTTPError) as refusal:
                page.json(f"classes/{value}/remove", {})
            assert cause in refusal.value.read().decode()
        page.json("classes/3/remove", {})
        dataset, masks = masks_by_name(labelled)
        assert dataset.classes.names == (*NAMES, "yellow")
        assert np.array_equal(masks[name], np.minimum(painted, 3))

        page.json("classes/4", {"name": "gren"})
        painted = page.paint(name, np.s_[-1], 3)  # as a tab does that has not heard of the removal
    dataset, masks = masks_by_name(labelled)
    assert dataset.classes.names == (*NAMES, "gren 2", "gren")
    assert np.array_equal(masks[name], painted)


def test_labels_in_the_documented_format_are_read(tmp_path):
    """Users have stored such folders, so this example must never change."""
    classes = [
        {"name": "crimson", "colour": "#ff2878", "original": "red", "value": 1},
        {"name": "gren", "colour": "#00e5ff", "removed": True},
        {"name": "green", "colour": "#2ee63c"},
    ]
    make_dataset(tmp_path, {"train": 2})
    write(tmp_path / "intarsia-labels/classes.json", json.dumps({"format_version": 1, "classes": classes}))
    values = np.tile(np.uint8([0, 2, 255, 255]), (48, 16))
    save(tmp_path / "intarsia-labels/masks/images/train/00.png.png", values, palette=np.zeros((256, 3)))
    dataset, masks = masks_by_name(tmp_path)
    assert dataset.classes.names == ("background", "crimson", "blue", "green")
    assert masks["images/train/00.png"][0, :3].tolist() == [1, 3, 255]
