package lambda

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"net"
	"net/http"
	"strings"

	"github.com/aws/aws-lambda-go/events"
)

// maxBody is the largest body that fits Lambda's 6 MiB in base64, with room for headers.
const maxBody = (6<<20 - 64<<10) / 4 * 3

// The event and its answer.
type (
	HTTPRequest  = events.LambdaFunctionURLRequest
	HTTPResponse = events.LambdaFunctionURLResponse
)

type identityKey struct{}

// callerARN returns the ARN that AWS authenticated, or "" on a public URL.
func callerARN(r *http.Request) string {
	arn, _ := r.Context().Value(identityKey{}).(string)
	return arn
}

// serveHTTP answers one event of Lambda's payload format 2.0, which function URLs
// and HTTP APIs share. AWS's own lambdaurl package only streams, and a streamed
// response cannot be replaced when it grows too large.
//
// The request's Host is the name that AWS routed, and never one that the client chose.
func serveHTTP(ctx context.Context, handler http.Handler, event HTTPRequest) HTTPResponse {
	r, err := httpRequest(ctx, event)
	if err != nil {
		return refusal(http.StatusBadRequest, "the request's address or body is malformed")
	}
	w := &responseWriter{header: http.Header{}}
	handler.ServeHTTP(w, r)
	if w.overflow {
		return refusal(http.StatusInternalServerError, "the answer is larger than Lambda can send: ask for less at a time")
	}
	w.WriteHeader(http.StatusOK)
	if _, set := w.sent["Content-Type"]; !set && w.body.Len() > 0 {
		w.sent.Set("Content-Type", http.DetectContentType(w.body.Bytes()))
	}
	response := HTTPResponse{StatusCode: w.status, Headers: map[string]string{}, Cookies: w.sent["Set-Cookie"], IsBase64Encoded: true}
	for name, values := range w.sent {
		if name != "Set-Cookie" && len(values) > 0 {
			response.Headers[name] = strings.Join(values, ", ")
		}
	}
	// Always base64: as a JSON string, text can grow sixfold.
	if r.Method != http.MethodHead {
		response.Body = base64.StdEncoding.EncodeToString(w.body.Bytes())
	}
	return response
}

func refusal(status int, message string) HTTPResponse {
	return HTTPResponse{StatusCode: status, Headers: map[string]string{"Content-Type": "application/json"}, Body: `{"error":"` + message + `"}`}
}

func httpRequest(ctx context.Context, event HTTPRequest) (*http.Request, error) {
	body, via := []byte(event.Body), event.RequestContext
	if event.IsBase64Encoded {
		var err error
		if body, err = base64.StdEncoding.DecodeString(event.Body); err != nil {
			return nil, err
		}
	}
	if !strings.HasPrefix(event.RawPath, "/") {
		return nil, errors.New("no path")
	}
	if via.Authorizer != nil && via.Authorizer.IAM != nil {
		ctx = context.WithValue(ctx, identityKey{}, via.Authorizer.IAM.UserARN)
	}
	r, err := http.NewRequestWithContext(ctx, via.HTTP.Method, "https://"+via.DomainName+event.RawPath, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	r.URL.RawQuery = event.RawQueryString
	r.RequestURI = r.URL.RequestURI()
	r.RemoteAddr = net.JoinHostPort(via.HTTP.SourceIP, "0")
	for name, value := range event.Headers {
		r.Header.Set(name, value)
	}
	if len(event.Cookies) > 0 {
		r.Header.Set("Cookie", strings.Join(event.Cookies, "; "))
	}
	return r, nil
}

type responseWriter struct {
	// sent is the header as it was at the first write, as net/http has it.
	header, sent http.Header
	status       int
	body         bytes.Buffer
	overflow     bool
}

func (w *responseWriter) Header() http.Header { return w.header }

func (w *responseWriter) WriteHeader(status int) {
	if w.status == 0 && status >= http.StatusOK {
		w.status, w.sent = status, w.header.Clone()
	}
}

func (w *responseWriter) Write(p []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	if w.overflow = w.overflow || w.body.Len()+len(p) > maxBody; w.overflow {
		return 0, errors.New("the response is over Lambda's limit")
	}
	return w.body.Write(p)
}
