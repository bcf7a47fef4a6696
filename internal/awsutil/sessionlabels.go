package awsutil

import (
	"regexp"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sts/types"
)

// SessionPrefix begins the name of every session that a job gets.
const SessionPrefix = "sf="

// STS's limits, in characters.
const (
	maxName = 64
	maxTag  = 256
)

var (
	// A comma is allowed in a name too, but here it separates the parts.
	notInName = regexp.MustCompile(`[^\w+=.@-]`)
	notInTag  = regexp.MustCompile(`[^\p{L}\p{Z}\p{N}_.:/=+@-]`)
)

func nameText(s string) string {
	return notInName.ReplaceAllString(strings.ReplaceAll(s, "/", "."), "_")
}

func head(s string, n int) string { return s[:min(n, len(s))] }

// tail keeps the end, which is what tells one stack or ARN from the next.
func tail(s string, n int) string {
	runes := []rune(s)
	return string(runes[max(0, len(runes)-n):])
}

// who is the approver's email, or the last part of their ARN.
func (s Session) who() string {
	if strings.HasPrefix(s.Approver, "arn:") {
		return nameText(s.Approver[strings.LastIndexAny(s.Approver, ":/")+1:])
	}
	return nameText(s.Approver)
}

// name is "sf=RUN,STACK,APPROVER". The tags have each part in full.
func (s Session) name() string {
	name := SessionPrefix + head(nameText(s.Run), 36) + ","
	room := maxName - len(name)
	stack, approver := nameText(s.Stack), ""
	if who := s.who(); who != "" {
		if len(stack)+1+len(who) > room {
			who, _, _ = strings.Cut(who, "@")
		}
		approver = head(","+who, max(room/2, room-len(stack)))
	}
	return name + tail(stack, room-len(approver)) + approver
}

// sourceIdentity follows the session into every role that it goes on to assume.
func (s Session) sourceIdentity() string {
	if who := s.who(); len(who) >= 2 {
		return head(who, maxName)
	}
	return head("stepform-"+nameText(s.Run), maxName)
}

func (s Session) tags() []types.Tag {
	var tags []types.Tag
	for _, t := range [][2]string{
		{"run", s.Run}, {"repository", s.Repository}, {"stack", s.Stack}, {"job", string(s.Kind)}, {"approver", s.Approver},
	} {
		if t[1] != "" {
			value := tail(notInTag.ReplaceAllString(t[1], "_"), maxTag)
			tags = append(tags, types.Tag{Key: aws.String("stepform:" + t[0]), Value: &value})
		}
	}
	return tags
}
