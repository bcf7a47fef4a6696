package runner

import (
	"encoding/base64"
	"fmt"
	"maps"
	"net/url"
	"strconv"
	"strings"
)

// withLogins adds what Git needs to fetch private modules. Only init gets it,
// so that no provider or provisioner does, and it is written to no file that
// could travel with the plan.
func (s *session) withLogins(env map[string]string) map[string]string {
	if len(s.Work.Logins) == 0 {
		return env
	}
	all := map[string]string{}
	maps.Copy(all, env)
	count, _ := strconv.Atoi(s.env["GIT_CONFIG_COUNT"])
	set := func(key, value string) {
		all[fmt.Sprint("GIT_CONFIG_KEY_", count)], all[fmt.Sprint("GIT_CONFIG_VALUE_", count)] = key, value
		count++
	}
	for _, login := range s.Work.Logins {
		address := strings.TrimSuffix(login.URL, ".git")
		u, err := url.Parse(address)
		if err != nil {
			continue
		}
		basic := base64.StdEncoding.EncodeToString([]byte(login.Username + ":" + login.Token))
		s.secrets.Add(login.Token, basic)
		for _, form := range []string{address, address + ".git"} {
			set("http."+form+".extraHeader", "Authorization: Basic "+basic)
			// After a redirect, Git would send the header to the new address too.
			set("http."+form+".followRedirects", "false")
		}
		// Sources written for a laptop's SSH key work unchanged.
		set("url."+address+".insteadOf", "git@"+u.Hostname()+":"+strings.TrimPrefix(u.Path, "/"))
		set("url."+address+".insteadOf", "ssh://git@"+u.Hostname()+u.Path)
	}
	all["GIT_CONFIG_COUNT"] = strconv.Itoa(count)
	return all
}
