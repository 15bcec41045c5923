"""Identifies files by suffix and signature: images, unsupported media, and sidecars."""

import re
from pathlib import Path

SIGNATURE_SIZE = 132  # DICOM's signature ends here.

# A file with one of these suffixes is counted as an image even if it cannot be decoded.
IMAGE_SUFFIXES = frozenset({
    ".apng", ".avif", ".avifs", ".bmp", ".btf", ".dds", ".dib", ".fit", ".fits", ".gif", ".heic",
    ".heics", ".heif", ".heifs", ".hif", ".icb", ".ico", ".im", ".j2c", ".j2k", ".jfif", ".jp2",
    ".jpc", ".jpe", ".jpeg", ".jpf", ".jpg", ".jpx", ".mpo", ".pbm", ".pcd", ".pcx", ".pfm",
    ".pgm", ".png", ".pnm", ".ppm", ".psd", ".qoi", ".sgi", ".tga", ".tif", ".tiff", ".vda",
    ".vst", ".webp",
})  # fmt: skip
# A file with one of these suffixes is not opened.
SIDECAR_SUFFIXES = frozenset({
    ".aae", ".csv", ".db", ".html", ".ini", ".jgw", ".json", ".jsonl", ".log", ".md", ".msk",
    ".ovr", ".pgw", ".prj", ".tfw", ".thm", ".tsv", ".txt", ".wld", ".xml", ".xmp", ".yaml",
    ".yml",
})  # fmt: skip

_CONVERT = "convert it to TIFF or PNG"
_RAW = f"camera RAW is not supported; {_CONVERT}"
_DICOM = f"DICOM is not supported; {_CONVERT}"
_OPENEXR = "OpenEXR is not supported; convert it to a floating-point TIFF"
_JPEG_XL = f"JPEG XL is not supported; {_CONVERT}"
_VECTOR = f"vector graphics are not supported; {_CONVERT}"
_VIDEO = "it is a video, which is read only if it is given as the data itself, not in a directory"
_SUFFIXES_BY_REASON = {
    _RAW: ".3fr .arw .cr2 .cr3 .crw .dcr .dng .erf .gpr .iiq .kdc .mef .mos .mrw .nef .nrw .orf "
    ".pef .raf .raw .rw2 .rwl .sr2 .srf .srw .x3f",
    _DICOM: ".dcm .dicom .ima",
    _OPENEXR: ".exr",
    _JPEG_XL: ".jxl",
    _VECTOR: ".ai .emf .eps .ps .svg .svgz .wmf",
    _VIDEO: ".3gp .avi .flv .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .mxf .ogv .ts .webm .wmv",
    f"this scientific image format is not supported; {_CONVERT}": ".czi .dm3 .dm4 .ecw .lif .mha "
    ".mhd .mrc .mrxs .nd2 .nii .nii.gz .nrrd .ntf .oib .sid .vsi",
    f"this image format is not supported; {_CONVERT}": ".bpg .jxr .kra .ktx .ktx2 .pam .wdp .xcf",
}
_REASONS_BY_SUFFIX = {
    suffix: reason for reason, text in _SUFFIXES_BY_REASON.items() for suffix in text.split()
}
_REASONS_BY_SIGNATURE = {
    rb".{128}DICM": _DICOM,
    rb"v/1\x01": _OPENEXR,
    rb"\xff\x0a|\0\0\0\x0cJXL ": _JPEG_XL,
    rb"II\*\0.{4}CR|IIRO|IIU\0|FUJIFILMCCD|.{4}ftypcrx ": _RAW,
    rb"%!PS|\xc5\xd0\xd3\xc6|<svg": _VECTOR,
    rb".{4}ftyp(isom|mp4[12]|qt  |3gp)|\x1aE\xdf\xa3|RIFF.{4}AVI ": _VIDEO,
    rb"#\?(RADIANCE|RGBE)": "Radiance HDR is not supported; convert it to a floating-point TIFF",
}
_IMAGE_SIGNATURE = re.compile(
    rb"\x89PNG|GIF8[79]a|8BPS|RIFF.{4}WEBP|.{4}jP  |.{4}ftyp(avi[fs]|he[iv][cx]|m[is]f1)", re.DOTALL
)


def has_image_signature(signature: bytes) -> bool:
    """Returns whether a file is certainly an image. Text files can start like BMP or PPM."""
    return is_jpeg(signature) or is_tiff(signature) or bool(_IMAGE_SIGNATURE.match(signature))


def is_jpeg(signature: bytes) -> bool:
    return signature.startswith(b"\xff\xd8\xff")


def is_tiff(signature: bytes) -> bool:
    return signature.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"))


def is_iso_media(signature: bytes) -> bool:
    """Returns whether the file has the container of HEIF, AVIF and MP4."""
    return signature[4:8] == b"ftyp"


def get_unsupported_reason(path: Path | None, signature: bytes) -> str | None:
    """Returns why an image or video file is not decoded, or None if its format is not known to be.

    The suffix takes precedence, because most RAW files are TIFFs whose first page is a thumbnail.
    """
    if path is not None:
        suffix = "".join(path.suffixes[-2:]) if path.suffix == ".gz" else path.suffix
        if reason := _REASONS_BY_SUFFIX.get(suffix.lower()):
            return reason
    if is_jpeg(signature):
        return None
    for pattern, reason in _REASONS_BY_SIGNATURE.items():
        if re.match(pattern, signature, re.DOTALL):
            return reason
    return None
