package lambda

import "testing"

func FuzzAClientCannotChooseTheHost(f *testing.F) {
	f.Add("/api/v1/runs", "a=b&c", "other.example")
	f.Add("//other.example/%2f", "#@", "")
	f.Add("@other.example", "", "")
	f.Fuzz(func(t *testing.T, path, query, host string) {
		event := HTTPRequest{RawPath: path, RawQueryString: query, Headers: map[string]string{"host": host}}
		event.RequestContext.DomainName, event.RequestContext.HTTP.Method = "routed.example", "GET"
		if r, err := httpRequest(t.Context(), event); err == nil && (r.Host != "routed.example" || callerARN(r) != "") {
			t.Errorf("the host is %q, and the caller %q", r.Host, callerARN(r))
		}
	})
}
