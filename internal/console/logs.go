package console

import (
	"cmp"
	"encoding/json"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/stepform/stepform/internal/run"
	"github.com/stepform/stepform/internal/text"
	"github.com/stepform/stepform/internal/view"
)

// refreshHeader marks the script's fetch of a page whose log it already has.
const refreshHeader = "Stepform-Refresh"

// maxLog keeps a piece of a log inside a response, though escaping can make it six times as long.
const maxLog = 384 << 10

// colours matches what provisioners print even when the engine is told not to.
var colours = regexp.MustCompile("\x1b\\[[0-9;]*[mK]")

// logView is a piece of a log, in a page or for the script.
type logView struct {
	Text string `json:"text"`
	// More is where the script gets the rest. It is empty at the end of a log that will not grow.
	More string `json:"more,omitempty"`
	// Next is the page with the rest, if that is written already.
	Next string `json:"next,omitempty"`
	// Key says whose log this is.
	Key string `json:"-"`
}

// logView reads a stack's log or, without one, the checkout's.
func (v runPages) logView(r run.Run, s *run.Stack) (logView, error) {
	jobs, done := view.LogJobs(r, s)
	query := url.Values{"checkout": {"1"}}
	if s != nil {
		query = url.Values{"stack": {s.Name()}}
	}
	address := runURL(r.ID, "")
	piece := logView{Key: query.Encode(), More: address + "/log?" + query.Encode()}
	if v.r.Header.Get(refreshHeader) != "" {
		return piece, nil
	}
	part, err := v.DB.ReadLog(v.ctx, jobs, v.param("cursor"))
	skip, _ := strconv.Atoi(v.param("skip"))
	skip = max(0, min(skip, len(part.Text)))
	if part.Text = part.Text[skip:]; len(part.Text) > maxLog {
		// A cursor cannot point inside a chunk, so the same part is read again.
		cut := cmp.Or(strings.LastIndexByte(part.Text[:maxLog], '\n')+1, maxLog)
		part.Text, part.Cursor, part.More = part.Text[:cut], v.param("cursor"), true
		query.Set("skip", strconv.Itoa(skip+cut))
	}
	query.Set("cursor", part.Cursor)
	piece.Text, piece.More = text.SafeLines(colours.ReplaceAllString(part.Text, "")), address+"/log?"+query.Encode()
	if part.More {
		piece.Next = address + "?" + query.Encode() + "#log"
	} else if done {
		piece.More = ""
	}
	return piece, err
}

func (v runPages) logPart() error {
	r, _, err := v.Control.Open(v.ctx, v.actor, v.r.PathValue("run"), nil)
	if err != nil {
		return err
	}
	s, err := v.focus(r, nil)
	if err != nil {
		return err
	}
	piece, err := v.logView(r, s)
	if err == nil {
		v.w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(v.w).Encode(piece)
	}
	return err
}
