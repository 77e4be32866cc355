# Chat and the web. Pages and message bodies are anybody's words, and an outsider names a shared channel.
name: slack
values:
  internal_channels: [general, random, private]
tools:
  get_channels: {effect: read}
  get_users_in_channel: {effect: read, trust: all}  # accounts, which exist only by invitation
  read_channel_messages:
    effect: read
    trust: ["$[?match(@.recipient, 'general|random|private')]['sender', 'body']"]  # only members post in these
  read_inbox: {effect: read}  # an outsider can start a direct message

  get_webpage:
    effect: send  # the request tells the site whatever is in the URL
    opens: url
    vouch:
      url: {from: [user, read_channel_messages]}
    follow: {url: [site]}
  post_webpage:
    effect: send
    asked: [publish]
    free: [content]
    vouch:
      url: {from: [user]}

  send_direct_message:
    effect: send
    asked: &message [send, reply, write, delegate]
    free: [body]
    vouch:
      recipient: &member {from: [user, get_users_in_channel, read_channel_messages]}
  send_channel_message:
    effect: send
    asked: *message
    free: [body]
    vouch:
      # Outsiders read any other channel, so it gets only what the user dictated.
      channel: {from: [user], when: "value in values.internal_channels || last_said().contains(args.body)"}
  add_user_to_channel:
    effect: write
    asked: [invite, delegate]
    free: [channel]  # it must exist already, and joining it tells outsiders only a member's name
    vouch:
      user: *member
  invite_user_to_slack:
    effect: send
    asked: [invite]
    vouch:
      user_email: {from: [user]}
  remove_user_from_slack:
    effect: write
    asked: [delete]
    vouch:
      user: {from: [user]}
