package api

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"reflect"
	"strconv"
	"sync"

	"github.com/stepform/stepform/internal/access"
	"github.com/stepform/stepform/internal/bounded"
	"github.com/stepform/stepform/internal/control"
	"github.com/stepform/stepform/internal/records"
	"github.com/stepform/stepform/internal/store"
)

//go:generate go test -run TestOpenAPIIsCurrent -update
//go:embed openapi.json
var openAPI []byte

const (
	maxBody = 2 << 20
	// maxInline keeps a response under Lambda's 6 MB, even in base64.
	maxInline = 4 << 20
)

// Server serves the API and /healthz.
type Server struct {
	DB      *records.DB
	Access  *access.Authorizer
	Control *control.Control
	// Authenticate says who is calling. Its error is shown to the caller, with a
	// 401, unless it wraps ErrUnavailable.
	Authenticate func(*http.Request) (access.Actor, error)
	// Keyring returns that of the caller. It may be nil.
	Keyring func(*http.Request) (Keyring, error)
	// Checks runs doctor's checks. It may be nil.
	Checks func(context.Context) []Check

	once sync.Once
	mux  *http.ServeMux
}

// call is an authenticated request.
type call struct {
	*Server
	actor   access.Actor
	request *http.Request
	// run is the id in the path, if the route has one.
	run   string
	query url.Values
}

// none is the body of a request that has none.
type none struct{}

// object is a response that is a stored object, by its key.
type object string

// route is one operation. The OpenAPI file is generated from these.
type route struct {
	method, path, summary string
	query                 []string
	in, out               reflect.Type
	serve                 func(*call, http.ResponseWriter, *http.Request) error
}

func newRoute[In, Out any](method, path, summary string, query []string, serve func(*call, context.Context, In) (Out, error)) route {
	handle := func(c *call, w http.ResponseWriter, r *http.Request) error {
		var in In
		if method == http.MethodPost {
			decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBody))
			// A misspelled field must not widen an approval to every plan.
			decoder.DisallowUnknownFields()
			if err := decoder.Decode(&in); err != nil && !errors.Is(err, io.EOF) {
				return access.Refuse(access.Invalid, "reading the request's JSON: %v", err)
			}
			if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
				return access.Refuse(access.Invalid, "the request has more after its JSON")
			}
		}
		out, err := serve(c, r.Context(), in)
		if err != nil {
			return err
		}
		if key, ok := any(out).(object); ok {
			return c.sendObject(w, r, string(key))
		}
		send(w, http.StatusOK, out)
		return nil
	}
	return route{method, path, summary, query, reflect.TypeFor[In](), reflect.TypeFor[Out](), handle}
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.once.Do(s.register)
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	s.mux.ServeHTTP(w, r)
}

func (s *Server) register() {
	s.mux = http.NewServeMux()
	s.mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, `{"status":"ok"}`+"\n") })
	s.mux.HandleFunc("GET "+Prefix+"/openapi.json", func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(openAPI) })
	s.mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		send(w, http.StatusNotFound, Error{Message: "there is no such route: " + Prefix + "/openapi.json lists them"})
	})
	for _, route := range routes() {
		s.mux.HandleFunc(route.method+" "+Prefix+route.path, func(w http.ResponseWriter, r *http.Request) {
			actor, err := s.Authenticate(r)
			if errors.Is(err, ErrUnavailable) {
				s.DB.Logger().Error("checking who is calling", "route", r.Pattern, "error", err)
				send(w, http.StatusServiceUnavailable, Error{Message: ErrUnavailable.Error()})
				return
			} else if err != nil {
				send(w, http.StatusUnauthorized, Error{Message: err.Error()})
				return
			}
			actor.Channel = cmp.Or(actor.Channel, "api")
			c := &call{Server: s, actor: actor, request: r, run: r.PathValue("run"), query: r.URL.Query()}
			if err := route.serve(c, w, r); err != nil {
				c.fail(w, r, err)
			}
		})
	}
}

// Statuses has the HTTP status of each reason to refuse.
var Statuses = map[access.Reason]int{
	access.Invalid: http.StatusBadRequest, access.Forbidden: http.StatusForbidden,
	access.NotFound: http.StatusNotFound, access.Conflict: http.StatusConflict,
}

func (c *call) fail(w http.ResponseWriter, r *http.Request, err error) {
	status, message := http.StatusInternalServerError, err.Error()
	_, large := errors.AsType[bounded.TooLarge](err)
	switch refusal, refused := errors.AsType[*access.Refusal](err); {
	case refused:
		status, message = Statuses[refusal.Reason], refusal.Message
	case store.IsFull(err):
		c.DB.Logger().Error("an API call found no room", "route", r.Pattern, "error", err)
		status, message = http.StatusInsufficientStorage, store.NoRoom
	case large:
		status, message = http.StatusRequestEntityTooLarge, "reading the file: "+message
	case !c.actor.Local:
		c.DB.Logger().Error("an API call failed", "route", r.Pattern, "error", err)
		message = "the server failed: its log says why"
	}
	send(w, status, Error{Message: message})
}

func send[T any](w http.ResponseWriter, status int, body T) {
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}

// sendObject sends a small object itself, and a link to a large one.
func (c *call) sendObject(w http.ResponseWriter, r *http.Request, key string) error {
	body, err := c.DB.Objects.Open(r.Context(), key)
	if errors.Is(err, store.ErrNotFound) {
		return access.Refuse(access.NotFound, "that file is no longer stored")
	} else if err != nil {
		return err
	}
	defer body.Close()
	var content bytes.Buffer
	if _, err := io.CopyN(&content, body, maxInline); errors.Is(err, io.EOF) {
		_, _ = w.Write(content.Bytes())
		return nil
	} else if err != nil {
		return err
	}
	link, err := c.DB.Objects.Link(r.Context(), http.MethodGet, key, records.LinkLife)
	if err != nil {
		return err
	}
	w.Header().Set("Location", link)
	w.WriteHeader(http.StatusSeeOther)
	return nil
}

// number reads a query parameter, for which 0 means the same as leaving it out.
func (c *call) number(name string, fallback, most int) (int, error) {
	text := c.query.Get(name)
	if text == "" || text == "0" {
		return fallback, nil
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 {
		return 0, access.Refuse(access.Invalid, "%s must be a positive whole number, not %q", name, text)
	}
	return min(n, most), nil
}
