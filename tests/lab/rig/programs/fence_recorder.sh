#!/bin/sh
# A fence agent that fences nothing: it records each request, and reports success.

while IFS='=' read -r name value || [ -n "$name" ]; do
    case $name in
        action) action=$value ;;
        nodename | port | plug) target=$value ;;
    esac
done

case $action in
    off | reboot) echo "$target" >>/var/log/fence_recorder.log ;;
    metadata) cat <<'END' ;;
<?xml version="1.0"?>
<resource-agent name="fence_recorder" shortdesc="Records fencing requests">
  <longdesc>Records fencing requests</longdesc>
  <parameters>
    <parameter name="action"><content type="string"/></parameter>
    <parameter name="port"><content type="string"/></parameter>
  </parameters>
  <actions>
    <action name="off"/>
    <action name="reboot"/>
    <action name="monitor"/>
    <action name="metadata"/>
  </actions>
</resource-agent>
END
esac
