//go:build deployed

package deployed

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/aws/aws-lambda-go/events"

	"github.com/stepform/stepform/internal/testkit"
)

const lambdaEmulator = "aws-lambda-rie"

// function is a deployed function. A sandbox takes one invocation at a time, so
// there are as many as are needed, as on Lambda.
type function struct {
	rig  *rig
	name string
	code atomic.Pointer[code]
}

// code is what one deploy gave a function. Its sandboxes take no invocation after the next.
type code struct {
	program string
	env     []string

	mu   sync.Mutex
	idle []string
}

func (f *function) sandbox(c *code) (string, error) {
	c.mu.Lock()
	if n := len(c.idle) - 1; n >= 0 {
		address := c.idle[n]
		c.idle = c.idle[:n]
		c.mu.Unlock()
		return address, nil
	}
	c.mu.Unlock()
	address := freeAddress()
	return address, f.rig.serve(f.name, f.rig.dir, address, c.env, []string{
		testkit.Program(f.rig.t, lambdaEmulator), "--log-level", "error",
		"--runtime-interface-emulator-address", address, "--runtime-api-address", freeAddress(), c.program,
	})
}

// invoke returns the function's answer, and whether that is an error.
func (f *function) invoke(payload []byte) (answer []byte, failed bool) {
	c := f.code.Load()
	address, err := f.sandbox(c)
	var response *http.Response
	if err == nil {
		response, err = http.Post("http://"+address+"/2015-03-31/functions/function/invocations", "application/json", bytes.NewReader(payload))
	}
	if err != nil {
		return fmt.Appendf(nil, `{"errorType": "Sandbox.Failure", "errorMessage": %q}`, err), true
	}
	defer response.Body.Close()
	answer, _ = io.ReadAll(response.Body)
	c.mu.Lock()
	c.idle = append(c.idle, address)
	c.mu.Unlock()
	// aws-lambda-rie does not say that an answer is an error.
	var fault struct{ ErrorType string }
	return answer, json.Unmarshal(answer, &fault) != nil || fault.ErrorType != ""
}

func (r *rig) serveInvoke(w http.ResponseWriter, name string, payload []byte) {
	answer, failed := r.siteOf(name).functions[name].invoke(payload)
	if failed {
		w.Header().Set("X-Amz-Function-Error", "Unhandled")
	}
	_, _ = w.Write(answer)
}

// functionURL serves a function's URL, with the AuthType that the template gives it.
func (s *site) functionURL(name, authType string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		event := events.LambdaFunctionURLRequest{
			Version: "2.0", RawPath: r.URL.EscapedPath(), RawQueryString: r.URL.RawQuery, Headers: map[string]string{},
			Body: base64.StdEncoding.EncodeToString(body), IsBase64Encoded: true,
		}
		for _, cookie := range r.Cookies() {
			event.Cookies = append(event.Cookies, cookie.String())
		}
		r.Header.Del("Cookie")
		for name, values := range r.Header {
			event.Headers[strings.ToLower(name)] = strings.Join(values, ",")
		}
		event.RequestContext.DomainName, event.RequestContext.HTTP.Method = r.Host, r.Method
		if authType == "AWS_IAM" {
			who, service := s.signer(r)
			if who.role == "" || service != "lambda" {
				http.Error(w, `{"Message": "Forbidden"}`, http.StatusForbidden)
				return
			}
			event.RequestContext.Authorizer = &events.LambdaFunctionURLRequestContextAuthorizerDescription{
				IAM: &events.LambdaFunctionURLRequestContextAuthorizerIAMDescription{AccountID: account, UserARN: who.arn()},
			}
			s.note(call{principal: who, service: service, action: "InvokeFunctionUrl", path: name})
			s.disturb(name, brokerURL, w, r, func(w http.ResponseWriter) { s.functions[name].serveEvent(w, event) })
			return
		}
		s.functions[name].serveEvent(w, event)
	}
}

func (f *function) serveEvent(w http.ResponseWriter, event events.LambdaFunctionURLRequest) {
	payload, _ := json.Marshal(event)
	answer, failed := f.invoke(payload)
	var response events.LambdaFunctionURLResponse
	if failed || json.Unmarshal(answer, &response) != nil || response.StatusCode == 0 {
		http.Error(w, string(answer), http.StatusBadGateway)
		return
	}
	for name, value := range response.Headers {
		w.Header().Set(name, value)
	}
	w.Header()["Set-Cookie"] = response.Cookies
	w.WriteHeader(response.StatusCode)
	var text io.Reader = strings.NewReader(response.Body)
	if response.IsBase64Encoded {
		text = base64.NewDecoder(base64.StdEncoding, text)
	}
	_, _ = io.Copy(w, text)
}
