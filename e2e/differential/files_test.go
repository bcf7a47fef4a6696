package differential

import (
	"fmt"
	"strings"
)

// hashes is an expression with the name and hash of each file that a pattern
// matches. It leaves out what belongs to Git and the engine, or is written while it plans.
func hashes(dir, pattern string) string {
	return fmt.Sprintf(`{
    for name in fileset(%q, %q) : name => substr(filesha1("%[1]s/${name}"), 0, 8)
    if length(regexall("(^|/)\\.(git|terraform|build)/|\\.tfstate$", name)) == 0
  }`, dir, pattern)
}

func ownFiles(r *repository, s *root) bool {
	r.readsAll = r.readsAll || s.Path == "."
	for _, name := range []string{"page.json", "NOTES.md", ".hidden", "site/css/main.css"} {
		r.data(s.in(name))
	}
	for _, name := range []string{"new.json", "site/new.png"} {
		r.later("add "+s.in(name), func() { r.put(s.in(name), "{}\n") })
	}
	r.observe(s, "own", hashes(pick(r, "${path.module}", ".", "${path.root}"), pick(r, "*", "**", "*.json", "**/*.{json,css,tf}")))
	return true
}

func allFiles(r *repository, s *root) bool {
	r.readsAll = true
	r.data("unrelated/deep/notes.txt")
	r.later("add a file at the root", func() { r.put("LICENSE", "none\n") })
	r.observe(s, "all", hashes("${path.module}/"+s.to("."), pick(r, "*", "**", "**/*.txt")))
	return true
}

// attributes reads files that a checkout or an archive changes. The rules are in a directory above them.
func attributes(r *repository, s *root) bool {
	dir := pick(r, s.in("assets"), "assets/"+s.id)
	rules := []string{"text eol=crlf", "ident", "text=auto eol=crlf ident", "-text", "export-ignore", "export-subst", "text"}
	var reads []string
	for _, name := range []string{"a.ps1", "b.bat", "c.conf"} {
		name = "deep/" + s.id + name
		r.data(dir + "/" + name)
		reads = append(reads, fmt.Sprintf("%s(%q)", pick(r, "file", "filemd5", "filebase64"), s.to(dir+"/"+name)))
	}
	r.editable(dir+"/deep/crlf.conf", "%s\r\nsaved on Windows\r\n")
	reads = append(reads, fmt.Sprintf("filemd5(%q)", s.to(dir+"/deep/crlf.conf")))
	place := pick(r, dir+"/.gitattributes", ".gitattributes")
	write := func() {
		for _, pattern := range []string{"*.ps1", "*.bat", "*.conf"} {
			r.appendTo(place, pattern+" !text !eol !ident "+pick(r, rules...)+"\n")
		}
	}
	write()
	r.later("change "+place, write)
	r.observe(s, "attributes", "["+strings.Join(reads, ", ")+"]")
	return true
}

func links(r *repository, s *root) bool {
	for _, name := range []string{"linked/one/a.txt", "linked/one/b.txt", "linked/two/a.txt"} {
		r.data(name)
	}
	r.editable("linked/common.tf", "output \"common\" {\n  value = \"%s\"\n}\n")
	r.link("linked/chain.txt", "linked/two/a.txt")
	r.link(s.in("common.tf"), "linked/common.tf")
	r.link(s.in("linked.txt"), pick(r, "linked/one/b.txt", "linked/chain.txt"))
	r.link(s.in("current"), "linked/one")
	r.later("point "+s.in("current")+" elsewhere", func() { r.link(s.in("current"), "linked/two") })
	r.later("add a file behind a link", func() { r.put("linked/one/c.txt", "new\n") })
	r.observe(s, "links", `[file("linked.txt"), `+pick(r, `file("${path.module}/current/a.txt")`, hashes("current", "*"))+"]")
	return true
}

// computedPaths reaches a file in a directory that no literal path names.
func computedPaths(r *repository, s *root) bool {
	dir := "computed/" + s.id
	r.data(dir + "/blue.txt")
	r.later("add a file to "+dir, func() { r.put(dir+"/green.txt", "new\n") })
	steps := strings.Split(s.to(dir), "/")
	quoted := `"` + strings.Join(steps, `", "`) + `"`
	way := pick(r,
		`join("/", [`+quoted+`])`,
		`format("`+strings.Repeat("%s/", len(steps)-1)+`%s", `+quoted+`)`,
		fmt.Sprintf(`replace(%q, "|", "/")`, strings.Join(steps, "|")),
		fmt.Sprintf(`lookup({ a = %q }, "a", "none")`, s.to(dir)),
		fmt.Sprintf(`lower(%q)`, strings.ToUpper(s.to(dir))),
		fmt.Sprintf(`dirname("${path.module}/%s/blue.txt")`, s.to(dir)),
		fmt.Sprintf(`abspath("${path.root}/%s")`, s.to(dir)),
		fmt.Sprintf(`"${path.cwd}/%s"`, s.to(dir)),
	)
	r.observe(s, "computed", pick(r,
		`file("${local.computed}/blue.txt")`,
		`[for name in fileset(local.computed, "*.txt") : filemd5("${local.computed}/${name}")]`,
		`[for color in ["blue", "green"] : try(file("${local.computed}/${color}.txt"), "none")]`,
		`[fileexists("${local.computed}/green.txt"), filemd5(format("%s/%s.txt", local.computed, "blue"))]`))
	r.appendTo(s.in("computed.tf"), "locals {\n  computed = "+way+"\n}\n")
	return true
}

// decodedPaths reads a file whose path is in another.
func decodedPaths(r *repository, s *root) bool {
	first, second := "policies/"+s.id+"/first.rego", "elsewhere/"+s.id+".rego"
	r.data(first)
	r.data(second)
	name, format, decode := "settings/"+s.id+".json", "{\"apps\": [{\"policy\": %q}]}\n", "jsondecode"
	if r.sometimes() {
		name, format, decode = s.in("settings.yaml"), "# Which policy.\napps:\n  - policy: %q\n", "yamldecode"
	}
	r.put(name, fmt.Sprintf(format, s.to(first)))
	r.later("name another file in "+name, func() { r.put(name, fmt.Sprintf(format, s.to(second))) })
	r.observe(s, "decoded", pick(r, `file(local.settings.apps[0].policy)`, `[for app in local.settings.apps : filemd5("${path.module}/${app.policy}")]`))
	r.appendTo(s.in("decoded.tf"), fmt.Sprintf("locals {\n  settings = %s(file(\"${path.module}/%s\"))\n}\n", decode, s.to(name)))
	return true
}

func oddNames(r *repository, s *root) bool {
	dir := pick(r, s.in("odd"), "odd names")
	names := []string{"with space.txt", "-dash", "é日本語.txt", `quo"te's`, "[a]*?.txt", "#hash;&", "tab\there", "new\nline", ":colon", "..dots", strings.Repeat("long", 40)}
	var reads []string
	for _, at := range r.Perm(len(names))[:3] {
		r.data(dir + "/" + names[at])
		reads = append(reads, fmt.Sprintf("filemd5(%q)", s.to(dir)+"/"+names[at]))
	}
	r.observe(s, "odd", pick(r, "["+strings.Join(reads, ", ")+"]", hashes(s.to(dir), "*")))
	return true
}
