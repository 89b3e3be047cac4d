import pytest

import hidmark as hm
from hidmark.apps import speech
from hidmark.apps.speech.subtitles import to_srt, to_vtt

WORDS = ["Tom", "&", "I", "met", "in", "1984"]
SUBTITLES = {
    "plain": "Tom & I\nmet in\n1984\n",
    "subrip": "1\n00:00:01,000 --> 00:00:02,000 X1:4\n{\\an8}<i>Tom & I</i>\n2\n0:00:02.5-->0:00:03.0\n\n"
    '<font color="red">met</font> in\n1984\n\n3\n00:00:04,000 --> 00:00:05,000\n',
    "webvtt": "WEBVTT - a talk\nKind: captions\n\nSTYLE\n::cue { color: red }\n\nNOTE not said\n\nopening\n"
    "00:01.000 --> 00:02.000 align:start\n<v Ann Lee>Tom &amp; I</v>\n\n00:02.000 --> 00:03.000\nmet in\n1984",
    "rolling": "WEBVTT\n\n00:01.000 --> 00:02.000\n \nTom<00:01.500><c> &amp; I</c>\n\n00:02.000 --> 00:02.010\n"
    "Tom &amp; I\n \n\n00:02.010 --> 00:03.000\nTom &amp; I\nmet<00:02.500><c> in 1984</c>\n",
}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("kind", SUBTITLES)
def test_only_the_words_are_read(tmp_path, kind, newline):
    (tmp_path / "a.txt").write_text(SUBTITLES[kind], "utf-8-sig", newline=newline)
    assert speech.read_transcript(tmp_path / "a.txt").split() == WORDS


@pytest.mark.parametrize("write", [to_srt, to_vtt])
def test_our_own_subtitles_give_their_words_back(tmp_path, write):
    words = ["No!", "No!", "2", "<i>", "a-->b", "{\\x}", "R&D"]
    (tmp_path / "a").write_text(write([(word, 2 * k, 2 * k + 1) for k, word in enumerate(words)]), "utf-8")
    assert speech.read_transcript(tmp_path / "a").split() == words


def test_subtitles_without_words_are_refused(tmp_path):
    (tmp_path / "a.vtt").write_text("WEBVTT\n\nNOTE to come\n")
    with pytest.raises(hm.DataError, match="has no words"):
        speech.read_transcript(tmp_path / "a.vtt")
